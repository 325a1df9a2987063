package runc

import (
	"fmt"
	"os"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// own gives the container's user the access of source's owner, without changing a file.
func own(source string, who *specs.User, rootless bool) error {
	var stat unix.Stat_t
	if err := unix.Stat(source, &stat); err != nil {
		return fmt.Errorf("mounting %s: %w", source, err)
	}
	if stat.Uid == who.UID {
		return nil
	}
	if rootless {
		return fmt.Errorf("without root, only a folder of your own can be given to the container's user, who must be the image's; %s is not one", source)
	}
	err := remap(source, &stat, *who)
	if err != nil && stat.Uid == 0 {
		return fmt.Errorf("%s belongs to root, and its file system can't map IDs (%w); chown it to an ordinary user", source, err)
	}
	if err != nil {
		*who = specs.User{UID: stat.Uid, GID: stat.Gid}
	}
	return nil
}

// remap covers source, in this mount namespace, with a view in which its owner is who.
func remap(source string, owner *unix.Stat_t, who specs.User) error {
	// The kernel takes the mapping from a user namespace, which takes a process to make. This one
	// waits for a job that never comes.
	orders, hangUp, err := os.Pipe()
	if err != nil {
		return err
	}
	defer orders.Close()
	defer hangUp.Close()
	holder := Command()
	holder.ExtraFiles = []*os.File{orders}
	holder.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: swap(int(owner.Uid), int(who.UID)),
		GidMappings: swap(int(owner.Gid), int(who.GID)),
	}
	if err := holder.Start(); err != nil {
		return err
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
	_ = holder.Process.Kill()
	_ = holder.Wait()
	if err != nil {
		return err
	}
	defer namespace.Close()
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	mapping := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd())}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, mapping); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, source, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// swap exchanges two IDs. Root stays mapped, or runc could not make a mount point in the folder.
func swap(a, b int) []syscall.SysProcIDMap {
	var maps []syscall.SysProcIDMap
	pairs := map[int]int{0: 0}
	pairs[a], pairs[b] = b, a
	for stored, shown := range pairs {
		maps = append(maps, syscall.SysProcIDMap{ContainerID: stored, HostID: shown, Size: 1})
	}
	return maps
}
