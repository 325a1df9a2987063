package tree

import "io/fs"

// inode is a file, folder or link. Hard links share one.
type inode struct {
	// entry brought the contents; it is nil for a folder. access is the last word on the owner and mode.
	entry    *Entry
	access   *Access
	children map[string]*node
	// layer and accessLayer are the numbers of the layers that those came from.
	layer, accessLayer int16
	// latentACL is set if a list may be left from an earlier entry, or inherited from a folder above.
	latentACL bool
	// pathLength is a folder's. Links could otherwise nest folders without end.
	pathLength int32
}

// node is a name in a folder. Without an inode it is the trace of a removal, kept to say who did it.
type node struct {
	*inode
	// born is the layer that put this inode at this name or removed it, touched the last layer with an
	// entry at or below it, and listed the last layer with an entry for the name itself.
	born, touched, listed int16
	// opaqued is the last layer with an opaque marker in the folder.
	opaqued int16
}

// impliedFolder is what runtimes give a folder that no entry describes.
var impliedFolder = &Access{Mode: fs.ModeDir | 0o755}

func newFolder(layer int16) *node {
	folder := &inode{access: impliedFolder, children: map[string]*node{}, layer: layer, accessLayer: layer}
	return &node{inode: folder, born: layer, touched: layer}
}

func (n *node) exists() bool   { return n != nil && n.inode != nil }
func (n *node) isFolder() bool { return n.exists() && n.children != nil }
func (n *node) isLink() bool   { return n.exists() && n.access.Mode.Type() == fs.ModeSymlink }

func (n *node) remove(name string, layer int16) {
	if n.children[name].exists() {
		n.children[name] = &node{born: layer}
	}
}

// share frees what a finished tree has in common with another, which is nearly all, by pointing to
// the other's nodes. It tells whether the two are alike throughout.
func (n *node) share(other *node) bool {
	if other == nil || n.born != other.born || n.exists() != other.exists() {
		return false
	}
	if !n.exists() {
		return true
	}
	alike := n.entry == other.entry && *n.access == *other.access && n.latentACL == other.latentACL &&
		n.layer == other.layer && n.accessLayer == other.accessLayer && len(n.children) == len(other.children)
	for name, child := range n.children {
		if child.share(other.children[name]) {
			n.children[name] = other.children[name]
		} else {
			alike = false
		}
	}
	return alike
}
