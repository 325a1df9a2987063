package audit

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const zfsMagic = 0x2fc12fc1

// stampsAreSound reports whether this kernel itself keeps the file's time of change. Network and
// FUSE file systems may cache it or make it up, and FAT has none.
func stampsAreSound(file *os.File) bool {
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil || bootID() == [36]byte{} {
		return false
	}
	switch uint32(system.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return true
	}
	return false
}

var bootID = sync.OnceValue(func() (id [36]byte) {
	text, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	copy(id[:], text)
	return id
})
