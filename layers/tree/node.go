package tree

import "io/fs"

// inode is a file, folder or link. Hard links share one.
type inode struct {
	// entry brought the contents; it is nil for a folder. access is the latest owner and mode.
	entry    *Entry
	access   *Access
	children map[string]*node
	// layer and accessLayer are the numbers of the layers that those came from.
	layer, accessLayer int16
	// inheritedACL is set if a list may be left from an earlier entry, or inherited from a folder
	// above.
	inheritedACL bool
	// pathLength is the length of a folder's path. It is limited, since links could otherwise nest
	// folders without end.
	pathLength int32
}

// node is a name in a folder. Without an inode it marks a removed name, and records the layer that
// removed it.
type node struct {
	*inode
	// placedBy is the layer that put this inode at this name or removed it, touchedBy the last
	// layer with an entry at or below it, and listedBy the last layer with an entry for the name
	// itself.
	placedBy, touchedBy, listedBy int16
	// opaquedBy is the last layer with an opaque marker in the folder.
	opaquedBy int16
}

// impliedFolder is what runtimes give a folder that no entry describes.
var impliedFolder = &Access{Mode: fs.ModeDir | 0o755}

func newFolder(layer int16) *node {
	folder := &inode{access: impliedFolder, children: map[string]*node{}, layer: layer, accessLayer: layer}
	return &node{inode: folder, placedBy: layer, touchedBy: layer}
}

func (n *node) exists() bool   { return n != nil && n.inode != nil }
func (n *node) isFolder() bool { return n.exists() && n.children != nil }
func (n *node) isLink() bool   { return n.exists() && n.access.Mode.Type() == fs.ModeSymlink }

func (n *node) remove(name string, layer int16) {
	if n.children[name].exists() {
		n.children[name] = &node{placedBy: layer}
	}
}

// dedupe saves memory by pointing a finished tree to the equal nodes of another, which is nearly
// all of them. It tells whether the two are equal throughout.
func (n *node) dedupe(other *node) bool {
	if other == nil || n.placedBy != other.placedBy || n.exists() != other.exists() {
		return false
	}
	if !n.exists() {
		return true
	}
	alike := n.entry == other.entry && *n.access == *other.access && n.inheritedACL == other.inheritedACL &&
		n.layer == other.layer && n.accessLayer == other.accessLayer && len(n.children) == len(other.children)
	for name, child := range n.children {
		if child.dedupe(other.children[name]) {
			n.children[name] = other.children[name]
		} else {
			alike = false
		}
	}
	return alike
}
