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
	// containerdStyle applies every entry, as it comes, to the tree so far, as containerd does.
	containerdStyle method = iota
	// umociStyle also applies entries in order, but a whiteout keeps its own layer's files and a
	// hard link leaves its target's owner and mode alone, as in umoci.
	umociStyle
	// overlayStyle unpacks each layer by itself and stacks the results, as Docker, Podman and
	// containerd do on overlayfs.
	overlayStyle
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
	// lastListed and wasLink remember, by path, what the overlayStyle method's lower layers held.
	lastListed map[string]*inode
	wasLink    map[string]bool
}

// apply unpacks by the first method, and by the others only if they might give another tree.
func (t *Tree) apply() error {
	for _, m := range []method{containerdStyle, umociStyle, overlayStyle} {
		u, err := unpack(t.Layers, m)
		if err != nil {
			return err
		}
		t.roots = append(t.roots, u.root)
		if m != containerdStyle {
			u.root.dedupe(t.roots[0])
		}
		if m == containerdStyle && !u.divergent {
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
		if m == overlayStyle {
			u.root = newFolder(u.layer)
		}
		for _, e := range layer.Entries {
			// Where only a later method can't apply an entry, the file that it lacks shows as a
			// dispute.
			if err := u.add(e); err != nil && m == containerdStyle {
				return nil, &LayerError{i + 1, layer.Digest, true, err}
			}
			if err := u.overLimit(); err != nil {
				return nil, err
			}
		}
		if m == overlayStyle {
			u.stack(u.root, lower, "", false)
			u.root = lower
		}
	}
	return u, nil
}

// overLimit checks the image's limits once more, since following links and making implied folders
// add to what the listings counted.
func (u *unpacker) overLimit() error {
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
	if e.kind == globalHeader && u.method != containerdStyle {
		return nil
	}
	u.divergent = u.divergent || e.opaque || e.kind == nullDevice || e.kind == globalHeader
	if e.Name == "/" {
		// Some runtimes ignore this entry, and leave / root's with mode 0755. To apply it is the
		// stricter reading.
		if e.kind != globalHeader {
			u.setFolderAccess(u.root, e)
		}
		return nil
	}
	dir, name := path.Split(e.Name)
	isWhiteout := strings.HasPrefix(name, whiteoutPrefix)
	parent, err := u.folder(dir, !isWhiteout || u.method != umociStyle)
	if err != nil {
		return fmt.Errorf("%s: %w", e.Name, err)
	}
	switch {
	case parent == nil:
	case isWhiteout && u.method != overlayStyle:
		u.whiteOut(parent, name)
	case isWhiteout:
		parent.children[name] = &node{placedBy: u.layer}
	case e.kind == globalHeader:
		parent.remove(name, u.layer)
	case e.kind == hardLink:
		return u.link(parent, name, e)
	case e.Mode.IsDir():
		if !parent.children[name].isFolder() {
			u.makeFolder(parent, name)
		}
		u.setFolderAccess(parent.children[name], e)
	default:
		u.place(parent, name, &inode{entry: e, access: &e.Access, layer: u.layer, accessLayer: u.layer, inheritedACL: parent.inheritedACL})
	}
	return nil
}

// setFolderAccess applies a folder's entry to it.
func (u *unpacker) setFolderAccess(folder *node, e *Entry) {
	// Attributes add up on a folder that is unpacked twice.
	access := e.Access
	access.driverDependent = access.driverDependent || folder.access.driverDependent
	access.opaque = access.opaque || folder.access.opaque && folder.accessLayer == u.layer
	folder.access, folder.inheritedACL = &e.Access, folder.inheritedACL || e.ACL
	if access != e.Access {
		folder.access = new(access)
	}
	folder.accessLayer, folder.touchedBy, folder.listedBy = u.layer, u.layer, u.layer
}

func (u *unpacker) place(parent *node, name string, file *inode) {
	u.nodes++
	u.names += int(parent.pathLength) + len(name)
	parent.children[name] = &node{inode: file, placedBy: u.layer, touchedBy: u.layer, listedBy: u.layer}
}

func (u *unpacker) makeFolder(parent *node, name string) *node {
	// On an overlay, what this layer removed here comes back with the folder.
	if old := parent.children[name]; old != nil && old.placedBy == u.layer {
		u.divergent = true
	}
	u.nodes++
	u.names += int(parent.pathLength) + len(name)
	parent.children[name] = newFolder(u.layer)
	parent.children[name].inheritedACL = parent.inheritedACL
	parent.children[name].pathLength = parent.pathLength + 1 + int32(len(name))
	return parent.children[name]
}

var errAmbiguousDotDot = errors.New("its folder is reached through links with .. in them, which runtimes follow in different ways")

// folder follows dir from the root. With create it makes what is missing, and otherwise returns
// nil.
func (u *unpacker) folder(dir string, create bool) (*node, error) {
	ancestors := append(make([]*node, 0, 16), u.root)
	for rest, links := dir, 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		u.steps++
		parent := ancestors[len(ancestors)-1]
		switch child := parent.children[name]; {
		case parent.pathLength > maxPath:
			return nil, fmt.Errorf("its folder's path is longer than %d bytes", maxPath)
		case name == "" || name == ".":
		case name == "..":
			ancestors = ancestors[:max(len(ancestors)-1, 1)]
		case child.isLink():
			u.divergent = true
			target := child.entry.data
			links++
			if links > maxLinks {
				return nil, errors.New("its folder is a loop of links")
			}
			if ambiguousDotDot(target, links) {
				return nil, errAmbiguousDotDot
			}
			if path.IsAbs(target) {
				ancestors = ancestors[:1]
			}
			rest = target + "/" + rest
		case child.isFolder():
			ancestors = append(ancestors, child)
		default:
			u.divergent = u.divergent || u.layer > 1 || child.exists() || strings.HasPrefix(name, whiteoutPrefix)
			if !create {
				return nil, nil
			}
			ancestors = append(ancestors, u.makeFolder(parent, name))
		}
	}
	if create {
		for _, folder := range ancestors {
			folder.touchedBy = u.layer
		}
	}
	return ancestors[len(ancestors)-1], nil
}

// ambiguousDotDot tells whether a link's target has a .. that could follow another link. containerd
// resolves such a .. in the path's text, and the kernel from the folder that it has reached.
func ambiguousDotDot(target string, nth int) bool {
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
	access.driverDependent = access.driverDependent || target.access.driverDependent
	u.divergent = u.divergent || target.layer != u.layer || access != *target.access
	if access != *target.access && u.method != umociStyle {
		target.access, target.accessLayer = new(access), u.layer
	}
	u.place(parent, name, target.inode)
	return nil
}
