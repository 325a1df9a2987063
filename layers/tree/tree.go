// Package tree gives the file tree that a container sees of a stack of layers. It streams the
// layers, checks their digests, and writes nothing to disk. Runtimes unpack unusual archives in
// different ways, so it follows each of them and says where they disagree.
package tree

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/shim/gate"
)

// Tree is an image's files. Layers are numbered from 1 at the bottom, and 0 is no layer.
type Tree struct {
	Layers []Layer

	blobs []blob
	// roots has a tree for each method, or only the first when all give the same.
	roots   []*node
	rereads atomic.Int32
	reread  *sync.Map
}

// Layer is one layer, with all its entries: also those that later layers hide.
type Layer struct {
	Digest, DiffID v1.Hash
	Entries        []*Entry
}

// File is a file, folder or link of the tree.
type File struct {
	// Path is where it is, with no link on the way.
	Path string
	Access
	// Size, CRC and Machine are those of the Entry that brought a regular file.
	Size    int64
	CRC     uint32
	Machine uint16
	// Target is a link's target.
	Target string
	// Layer brought the contents, PlacedBy put them at Path, and AccessLayer set Access.
	Layer, PlacedBy, AccessLayer int

	entry *Entry
}

// Route is the result of resolving a path as a container would.
type Route struct {
	// Steps are the folders and links on the way, from the root on.
	Steps []*File
	// File is the end, after every link. It is nil if the path leads nowhere.
	File *File
	// End is File's path, or where a runtime would create the file.
	End string
	// Layer is the last layer that changed where the path leads, by adding, replacing or removing.
	Layer int
	// Dispute is set if the route is not the same under every runtime.
	Dispute *Dispute
}

// Dispute is a path that runtimes unpack differently, and the layer that causes the difference.
type Dispute struct {
	Path  string
	Layer int
}

// Resolve follows an absolute path as the kernel does.
func (t *Tree) Resolve(name string) Route {
	route := resolve(t.roots[0], name)
	for _, f := range route.files() {
		if f.driverDependent {
			route.Dispute = &Dispute{f.Path, f.AccessLayer}
			return route
		}
	}
	for _, root := range t.roots[1:] {
		route.Dispute = compare(route, resolve(root, name))
		if route.Dispute != nil {
			break
		}
	}
	return route
}

func resolve(root *node, name string) Route {
	route := Route{Steps: []*File{root.file("/")}}
	ancestors, at := []*node{root}, "/"
	for rest, links := name, 0; rest != ""; {
		var more bool
		name, rest, more = strings.Cut(rest, "/")
		if name == ".." {
			ancestors, at = ancestors[:max(len(ancestors)-1, 1)], path.Dir(at)
		}
		if name == "" || name == "." || name == ".." {
			continue
		}
		child := ancestors[len(ancestors)-1].children[name]
		if child != nil {
			route.Layer = max(route.Layer, int(child.placedBy))
		}
		route.End = path.Join(at, name)
		if !child.exists() {
			route.End = path.Join(route.End, rest)
			return route
		}
		f := child.file(route.End)
		if !child.isFolder() && !child.isLink() && !more {
			route.File = f
			return route
		}
		route.Steps = append(route.Steps, f)
		if child.isFolder() {
			ancestors, at = append(ancestors, child), f.Path
			continue
		}
		links++
		if !child.isLink() || links > maxLinks {
			return route
		}
		if path.IsAbs(f.Target) {
			ancestors, at = ancestors[:1], "/"
		}
		if more {
			rest = "/" + rest
		}
		rest = f.Target + rest
	}
	route.File, route.End = ancestors[len(ancestors)-1].file(at), at
	if last := len(route.Steps) - 1; route.Steps[last].Path == at {
		route.Steps = route.Steps[:last]
	}
	return route
}

func (r Route) files() []*File {
	if r.File == nil {
		return r.Steps
	}
	return append(slices.Clip(r.Steps), r.File)
}

func compare(a, b Route) *Dispute {
	these, those := a.files(), b.files()
	if len(these) < len(those) {
		these, those = those, these
	}
	for i, this := range these {
		if i == len(those) {
			return &Dispute{this.Path, max(a.Layer, b.Layer)}
		}
		if that := those[i]; this.Path != that.Path || this.entry != that.entry || this.visible() != that.visible() {
			return &Dispute{this.Path, max(this.PlacedBy, this.AccessLayer, that.PlacedBy, that.AccessLayer)}
		}
	}
	return nil
}

// visible returns the Access without the opaque attribute, whose effect shows in what the folder
// holds.
func (a Access) visible() Access {
	a.opaque = false
	return a
}

func (n *node) file(name string) *File {
	f := &File{
		Path: name, Access: *n.access, entry: n.entry,
		Layer: int(n.layer), PlacedBy: int(n.placedBy), AccessLayer: int(n.accessLayer),
	}
	// The group's bits cap what an inherited access control list permits.
	f.ACL = f.ACL || n.inheritedACL && f.Mode&0o020 != 0
	if n.isLink() {
		f.Target = n.entry.data
	} else if n.entry != nil {
		f.Size, f.CRC, f.Machine = n.entry.Size, n.entry.CRC, n.entry.Machine
	}
	return f
}

// Names returns, in order, the names that a folder holds under any runtime.
func (t *Tree) Names(folder string) []string {
	names := map[string]bool{}
	for _, root := range t.roots {
		f := resolve(root, folder).File
		if f == nil || !f.Mode.IsDir() {
			continue
		}
		n := root
		for name := range strings.FieldsFuncSeq(f.Path, func(r rune) bool { return r == '/' }) {
			n = n.children[name]
		}
		for name, child := range n.children {
			if child.exists() {
				names[name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// Find returns the files that match accepts under any runtime, in order of path. match is given a
// file's base name and its Access.
func (t *Tree) Find(match func(name string, access Access) bool) []*File {
	found := map[string]*File{}
	var walk func(folder *node, at string)
	walk = func(folder *node, at string) {
		for name, child := range folder.children {
			if child.exists() && match(name, *child.access) && found[at+name] == nil {
				found[at+name] = child.file(at + name)
			}
			if child.isFolder() {
				walk(child, at+name+"/")
			}
		}
	}
	for _, root := range t.roots {
		walk(root, "/")
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *File) int { return strings.Compare(a.Path, b.Path) })
}

// IsLink tells whether the file is a symbolic link.
func (f *File) IsLink() bool { return f.Mode.Type() == fs.ModeSymlink }

// File returns the layer's last regular file of that name, or nil.
func (l Layer) File(name string) *Entry {
	for _, e := range slices.Backward(l.Entries) {
		if e.Name == name && e.IsFile() {
			return e
		}
	}
	return nil
}

// IsGate tells whether the layer holds a shim and an entrypoint. That says nothing of where it came
// from.
func (l Layer) IsGate() bool {
	return l.File(gate.Shim) != nil && l.File(gate.Entrypoint) != nil
}

// IsGateCopy tells whether the file has the contents of one of a gate layer's programs, even if a
// newer gate has replaced that one.
func (t *Tree) IsGateCopy(f *File) bool {
	return slices.ContainsFunc(t.Layers, func(layer Layer) bool {
		return slices.ContainsFunc(layer.Entries, func(e *Entry) bool {
			return e.Size == f.Size && e.CRC == f.CRC && path.Dir(e.Name) == gate.Bin
		}) && layer.IsGate()
	})
}
