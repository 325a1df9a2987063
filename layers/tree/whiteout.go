package tree

import "strings"

// whiteOut applies a whiteout or an opaque marker to the tree so far.
func (u *unpacker) whiteOut(parent *node, marker string) {
	// A whiteout in a folder that only it implies leaves that folder under some methods only.
	u.divergent = u.divergent || parent.placedBy == u.layer && parent.listedBy != u.layer
	if marker != opaqueMarker {
		name := marker[len(whiteoutPrefix):]
		u.hide(parent, name, u.method == umociStyle)
		return
	}
	// An overlay ignores the marker in a layer's root.
	u.divergent = u.divergent || parent == u.root
	// containerd acts on a folder's first marker alone.
	if u.method == umociStyle || parent.opaquedBy != u.layer {
		u.hideLower(parent)
	}
	parent.opaquedBy = u.layer
}

func (u *unpacker) hideLower(folder *node) {
	for name, child := range folder.children {
		// containerd spares only what has an entry of its own, and not the folders that one
		// implies. It also spares an implied folder at a path that had an entry before. The
		// umociStyle method keeps every such folder, so it shows as a dispute.
		u.hide(folder, name, u.method == umociStyle || child.listedBy == u.layer)
	}
}

// hide removes a name. With keepOwn, what the current layer put at or below it stays.
func (u *unpacker) hide(parent *node, name string, keepOwn bool) {
	u.steps++
	child := parent.children[name]
	own := child.exists() && child.touchedBy == u.layer
	u.divergent = u.divergent || own
	switch {
	case !own || !keepOwn:
		parent.remove(name, u.layer)
	case child.isFolder():
		u.hideLower(child)
	}
}

// stack lays a folder of a layer that was unpacked by itself over the same folder of the lower
// ones. belowLink is set if some lower layer has a link at this folder's path or above it.
func (u *unpacker) stack(upper, lower *node, at string, belowLink bool) {
	lower.inheritedACL = lower.inheritedACL || upper.inheritedACL
	if upper.listedBy == u.layer {
		u.lastListed[at] = &inode{access: upper.access, accessLayer: u.layer}
	}
	// containerd gives an implied folder what a lower layer said of it, even one that is hidden by
	// now, and follows that layer's links to find it.
	if belowLink && upper.listedBy != u.layer && lower.placedBy == u.layer {
		lower.access = &Access{Mode: impliedFolder.Mode, driverDependent: true}
	} else if last := u.lastListed[at]; last != nil && (upper.listedBy == u.layer || lower.placedBy == u.layer) {
		lower.access, lower.accessLayer = last.access, last.accessLayer
	}
	if at != "" && (upper.access.opaque || upper.children[opaqueMarker] != nil) {
		for name := range lower.children {
			lower.remove(name, u.layer)
		}
	}
	for name, child := range upper.children {
		hidden, isWhiteout := strings.CutPrefix(name, whiteoutPrefix)
		switch {
		case isWhiteout:
			if !upper.children[hidden].exists() {
				lower.remove(hidden, u.layer)
			}
		case !child.exists():
		case child.isFolder():
			if !lower.children[name].isFolder() {
				lower.children[name] = newFolder(u.layer)
			}
			u.stack(child, lower.children[name], at+"/"+name, belowLink || u.wasLink[at+"/"+name])
		case child.entry.kind == nullDevice:
			lower.remove(name, u.layer)
		default:
			lower.children[name] = child
			if child.isLink() {
				u.wasLink[at+"/"+name] = true
			}
		}
	}
}
