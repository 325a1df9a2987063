package tree

import (
	"archive/tar"
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	xattrPrefix    = "SCHILY.xattr."
)

// Access is an entry's owner and what it permits.
type Access struct {
	// Mode holds the type, the permissions and the setuid, setgid and sticky bits.
	Mode     fs.FileMode
	UID, GID uint32
	// ACL is set when an access control list may permit more or less than Mode.
	ACL bool
	// Capabilities is set when running the file grants capabilities.
	Capabilities bool
	// driverDependent is set by attributes that only some storage drivers act on.
	driverDependent bool
	// opaque is set by the attribute with which an overlay hides a folder's lower contents.
	opaque bool
}

// UnixMode returns the mode as chmod takes it.
func (a Access) UnixMode() int64 {
	mode := int64(a.Mode.Perm())
	for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
		if a.Mode&flag != 0 {
			mode |= bit
		}
	}
	return mode
}

// Entry is one entry of a layer's archive. There can be millions, so it is kept small.
type Entry struct {
	// Name is the clean, absolute form of the path in the archive. Links in it are not followed.
	Name string
	// data is a link's target or a kept file's contents.
	data string
	Size int64
	Access
	// CRC is the CRC-32 of a regular file. It finds copies, and proves nothing against a forger.
	CRC uint32
	// Machine is the e_machine of an ELF file, or 0.
	Machine uint16
	kind    kind
}

type kind uint8

const (
	plain kind = iota
	hardLink
	// nullDevice is the character device 0/0, which an overlay takes for a whiteout.
	nullDevice
	// globalHeader is no file, but containerd removes whatever has its name.
	globalHeader
)

// IsFile tells whether the entry brings a regular file's contents.
func (e *Entry) IsFile() bool {
	return e.kind == plain && e.Mode.IsRegular() && !strings.HasPrefix(path.Base(e.Name), whiteoutPrefix)
}

// Kept returns a regular file's contents, if the Reader kept them.
func (e *Entry) Kept() (contents string, ok bool) {
	if !e.IsFile() || int64(len(e.data)) != e.Size {
		return "", false
	}
	return e.data, true
}

func newEntry(h *tar.Header) (*Entry, error) {
	if len(h.Name) > maxPath || len(h.Linkname) > maxPath {
		return nil, fmt.Errorf("the entry %.80q has a path longer than %d bytes", h.Name, maxPath)
	}
	e := &Entry{Name: cleanPath(h.Name), Access: accessOf(h)}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		e.Size = h.Size
	case tar.TypeDir:
		e.Mode |= fs.ModeDir
	case tar.TypeSymlink:
		e.Mode, e.data = fs.ModeSymlink|fs.ModePerm, strings.Clone(h.Linkname)
	case tar.TypeLink:
		if slices.Contains(strings.Split(h.Linkname, "/"), "..") {
			return nil, fmt.Errorf("the hard link %s has .. in its target, which runtimes read in different ways", e.Name)
		}
		e.kind, e.data = hardLink, cleanPath(h.Linkname)
	case tar.TypeChar:
		e.Mode |= fs.ModeDevice | fs.ModeCharDevice
		// mknod cuts the numbers to 12 and 20 bits.
		if h.Devmajor&0xfff == 0 && h.Devminor&0xfffff == 0 {
			e.kind = nullDevice
		}
	case tar.TypeBlock:
		e.Mode |= fs.ModeDevice
	case tar.TypeFifo:
		e.Mode |= fs.ModeNamedPipe
	case tar.TypeXGlobalHeader:
		e.kind = globalHeader
	default:
		return nil, fmt.Errorf("the entry %s has the unknown type %q", e.Name, h.Typeflag)
	}
	return e, e.checkName()
}

// cleanPath returns a clean, absolute path. It is a copy, so that an entry doesn't keep a whole
// extended header in memory.
func cleanPath(name string) string {
	return path.Clean("/" + name)
}

func (e *Entry) checkName() error {
	hidden, isWhiteout := strings.CutPrefix(path.Base(e.Name), whiteoutPrefix)
	switch {
	case e.Name == "/" && !e.Mode.IsDir() && e.kind != globalHeader:
		return fmt.Errorf("the entry for / is not a folder")
	case isWhiteout && (hidden == "" || hidden == "." || hidden == ".."):
		return fmt.Errorf("the whiteout %s names no file", e.Name)
	case e.Mode.Type() == fs.ModeSymlink && e.data == "":
		return fmt.Errorf("the link %s has no target", e.Name)
	}
	return nil
}

func accessOf(h *tar.Header) Access {
	a := Access{
		// The type comes from the type flag alone, as it does when a runtime unpacks.
		Mode: h.FileInfo().Mode() &^ fs.ModeType,
		UID:  uint32(h.Uid), GID: uint32(h.Gid),
		// chown cuts larger IDs to 32 bits, and takes -1 for "leave the owner as it is".
		driverDependent: min(h.Uid, h.Gid) < 0 || int64(max(h.Uid, h.Gid)) >= math.MaxUint32,
	}
	for key, value := range h.PAXRecords {
		switch name := strings.TrimPrefix(key, xattrPrefix); name {
		case "security.capability":
			a.Capabilities = true
		case "system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl", "SCHILY.acl.access", "SCHILY.acl.default":
			a.ACL = true
		default:
			a.readDriverAttribute(name, value)
		}
	}
	return a
}

// readDriverAttribute notes the attributes that steer overlayfs and fuse-overlayfs. A runtime that
// copies them from the archive lets a layer hide, redirect or re-own files.
func (a *Access) readDriverAttribute(name, value string) {
	for _, prefix := range []string{"trusted.overlay.", "user.overlay.", "user.fuseoverlayfs.", "user.containers.", "security.fuseoverlayfs."} {
		switch setting, ok := strings.CutPrefix(name, prefix); {
		case !ok:
		case setting == "opaque" && value == "y":
			a.opaque = true
		case setting == "impure", setting == "origin", setting == "uuid", setting == "nlink":
			// Bookkeeping, which some builders leak.
		default:
			a.driverDependent = true
		}
	}
}
