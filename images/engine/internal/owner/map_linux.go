package owner

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// Map mounts at target a view of source in which its owner is uid and gid. If that owner is root,
// the container needs ForbidSetuid.
func Map(source, target string, uid, gid uint32) error {
	var folder unix.Stat_t
	if err := unix.Stat(source, &folder); err != nil {
		return err
	}
	namespace, err := userNamespace(swap(folder.Uid, uid), swap(Group(folder.Gid), gid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	// Unless the copy is private, unmounting it would also unmount what is mounted below source.
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Propagation: unix.MS_PRIVATE}); err != nil {
		return err
	}
	mapping := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd())}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, mapping); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// userNamespace returns a user namespace with these ID maps, which is how the kernel takes a
// mount's mapping. Making one needs a process.
func userNamespace(uids, gids []syscall.SysProcIDMap) (*os.File, error) {
	holder := exec.Command("/bin/sh", "-c", "read _")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: uids, GidMappings: gids}
	input, err := holder.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := holder.Start(); err != nil {
		return nil, err
	}
	defer func() { _, _ = input.Close(), holder.Wait() }()
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
}

// swap returns an ID map that exchanges two IDs. Root stays mapped, or runc could not make a mount
// point in the folder.
func swap(a, b uint32) []syscall.SysProcIDMap {
	var maps []syscall.SysProcIDMap
	pairs := map[uint32]uint32{0: 0}
	pairs[a], pairs[b] = b, a
	for stored, shown := range pairs {
		maps = append(maps, syscall.SysProcIDMap{ContainerID: int(stored), HostID: int(shown), Size: 1})
	}
	return maps
}
