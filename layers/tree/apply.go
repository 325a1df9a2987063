package tree

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// method is one of the ways in which runtimes unpack a stack of layers. They agree on what image
// builders write, and differ on archives made by other means.
type method int

const (
	// inOrder applies every entry, as it comes, to the tree so far, as containerd does.
	inOrder method = iota
	// sparing does too, but a whiteout spares its own layer's files and a hard link leaves its
	// target's owner and mode alone, as in umoci.
	sparing
	// overlaid unpacks each layer by itself and stacks the results, as Docker, Podman and containerd
	// do on overlayfs.
	overlaid
)

// unpacker applies layers by one method.
type unpacker struct {
	method method
	root   *node
	layer  int16
	// divergent is set by an entry on which the methods may differ.
	divergent bool
	// steps, nodes and names count towards the limits.
	steps, nodes, names int
	// lastListed and wasLink remember, by path, what the overlaid method's lower layers held.
	lastListed map[string]*inode
	wasLink    map[string]bool
}

// apply unpacks by the first method, and by the others only if they might give another tree.
func (t *Tree) apply() error {
	for _, m := range []method{inOrder, sparing, overlaid} {
		u, err := unpack(t.Layers, m)
		if err != nil {
			return err
		}
		t.roots = append(t.roots, u.root)
		if m != inOrder {
			u.root.share(t.roots[0])
		}
		if m == inOrder && !u.divergent {
			break
		}
	}
	return nil
}

func unpack(layers []Layer, m method) (*unpacker, error) {
	u := &unpacker{method: m, root: newFolder(0), lastListed: map[string]*inode{}, wasLink: map[string]bool{}}
	for i, layer := range layers {
		u.layer = int16(i + 1)
		lower := u.root
		if m == overlaid {
			u.root = newFolder(u.layer)
		}
		for _, e := range layer.Entries {
			// Where only a later method can't apply an entry, the file that it lacks shows as a dispute.
			if err := u.add(e); err != nil && m == inOrder {
				return nil, &LayerError{i + 1, layer.Digest, true, err}
			}
			if err := u.pastLimit(); err != nil {
				return nil, err
			}
		}
		if m == overlaid {
			u.stack(u.root, lower, "", false)
			u.root = lower
		}
	}
	return u, nil
}

// pastLimit counts again what the listings were held to, since links and implied folders add to it.
func (u *unpacker) pastLimit() error {
	switch {
	case u.nodes > maxEntries:
		return &LimitError{maxEntries, "entries"}
	case u.names > maxListing:
		return &LimitError{maxListing >> 20, "MiB of file names"}
	case u.steps > maxSteps:
		return &LimitError{maxSteps, "steps through folders and links"}
	}
	return nil
}

func (u *unpacker) add(e *Entry) error {
	if e.kind == globalHeader && u.method != inOrder {
		return nil
	}
	u.divergent = u.divergent || e.opaque || e.kind == nullDevice || e.kind == globalHeader
	if e.Name == "/" {
		// Some runtimes ignore this entry. Taking it is the careful reading: theirs is root's and 0755.
		if e.kind != globalHeader {
			u.describe(u.root, e)
		}
		return nil
	}
	dir, name := path.Split(e.Name)
	isWhiteout := strings.HasPrefix(name, whiteoutPrefix)
	parent, err := u.folder(dir, !isWhiteout || u.method != sparing)
	if err != nil {
		return fmt.Errorf("%s: %w", e.Name, err)
	}
	switch {
	case parent == nil:
	case isWhiteout && u.method != overlaid:
		u.whiteOut(parent, name)
	case isWhiteout:
		parent.children[name] = &node{born: u.layer}
	case e.kind == globalHeader:
		parent.remove(name, u.layer)
	case e.kind == hardLink:
		return u.link(parent, name, e)
	case e.Mode.IsDir():
		if !parent.children[name].isFolder() {
			u.makeFolder(parent, name)
		}
		u.describe(parent.children[name], e)
	default:
		u.place(parent, name, &inode{entry: e, access: &e.Access, layer: u.layer, accessLayer: u.layer, latentACL: parent.latentACL})
	}
	return nil
}

func (u *unpacker) describe(folder *node, e *Entry) {
	// Attributes add up on a folder that is unpacked twice.
	access := e.Access
	access.unsettled = access.unsettled || folder.access.unsettled
	access.opaque = access.opaque || folder.access.opaque && folder.accessLayer == u.layer
	folder.access, folder.latentACL = &e.Access, folder.latentACL || e.ACL
	if access != e.Access {
		folder.access = new(access)
	}
	folder.accessLayer, folder.touched, folder.listed = u.layer, u.layer, u.layer
}

func (u *unpacker) place(parent *node, name string, file *inode) {
	u.nodes++
	u.names += int(parent.pathLength) + len(name)
	parent.children[name] = &node{inode: file, born: u.layer, touched: u.layer, listed: u.layer}
}

func (u *unpacker) makeFolder(parent *node, name string) *node {
	// On an overlay, what this layer removed here comes back with the folder.
	if old := parent.children[name]; old != nil && old.born == u.layer {
		u.divergent = true
	}
	u.nodes++
	u.names += int(parent.pathLength) + len(name)
	parent.children[name] = newFolder(u.layer)
	parent.children[name].latentACL = parent.latentACL
	parent.children[name].pathLength = parent.pathLength + 1 + int32(len(name))
	return parent.children[name]
}

var errTangled = errors.New("its folder is reached through links with .. in them, which runtimes follow in different ways")

// folder follows dir from the root. With create it makes what is missing, and otherwise returns nil.
func (u *unpacker) folder(dir string, create bool) (*node, error) {
	trail := append(make([]*node, 0, 16), u.root)
	for rest, links := dir, 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		u.steps++
		parent := trail[len(trail)-1]
		switch child := parent.children[name]; {
		case parent.pathLength > maxPath:
			return nil, fmt.Errorf("its folder's path is longer than %d bytes", maxPath)
		case name == "" || name == ".":
		case name == "..":
			trail = trail[:max(len(trail)-1, 1)]
		case child.isLink():
			u.divergent = true
			target := child.entry.data
			if links++; links > maxLinks {
				return nil, errors.New("its folder is a loop of links")
			} else if tangled(target, links) {
				return nil, errTangled
			}
			if path.IsAbs(target) {
				trail = trail[:1]
			}
			rest = target + "/" + rest
		case child.isFolder():
			trail = append(trail, child)
		default:
			u.divergent = u.divergent || u.layer > 1 || child.exists() || strings.HasPrefix(name, whiteoutPrefix)
			if !create {
				return nil, nil
			}
			trail = append(trail, u.makeFolder(parent, name))
		}
	}
	if create {
		for _, folder := range trail {
			folder.touched = u.layer
		}
	}
	return trail[len(trail)-1], nil
}

// tangled tells whether a link's target has a .. that could follow another link. containerd takes
// such a .. off the spelling, and the kernel off the folder that it has reached.
func tangled(target string, nth int) bool {
	names := strings.Split(target, "/")
	for nth == 1 && len(names) > 0 && (names[0] == ".." || names[0] == "." || names[0] == "") {
		names = names[1:]
	}
	return slices.Contains(names, "..")
}

func (u *unpacker) link(parent *node, name string, e *Entry) error {
	parent.remove(name, u.layer)
	dir, targetName := path.Split(e.data)
	folder, err := u.folder(dir, false)
	if err != nil {
		return fmt.Errorf("%s: %w", e.data, err)
	}
	if folder == nil || !folder.children[targetName].exists() || folder.children[targetName].isFolder() {
		return fmt.Errorf("%s is a hard link to %s, which is not a file of the image", e.Name, e.data)
	}
	target := folder.children[targetName]
	access := e.Access
	access.Mode |= target.access.Mode.Type()
	if target.isLink() {
		access.Mode = target.access.Mode
	}
	access.ACL = access.ACL || target.access.ACL
	access.Capabilities = access.Capabilities || target.access.Capabilities
	access.unsettled = access.unsettled || target.access.unsettled
	u.divergent = u.divergent || target.layer != u.layer || access != *target.access
	if access != *target.access && u.method != sparing {
		target.access, target.accessLayer = new(access), u.layer
	}
	u.place(parent, name, target.inode)
	return nil
}
