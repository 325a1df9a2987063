package runc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/pkg/archive"
	"golang.org/x/sys/unix"
)

// changesDir holds what the container writes to its root.
const changesDir = "changes"

// mountRoot enters the bundle and lays a writable overlay over the unpacked image, which stays as
// it is.
func (c *Container) mountRoot(rootless bool) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("keeping the container's mounts to itself: %w", err)
	}
	if err := os.Chdir(c.Bundle); err != nil {
		return err
	}
	// Relative paths keep commas and colons in the cache's path out of the mount options.
	if err := errors.Join(os.Symlink(filepath.Join(c.Unpacked, rootfs), "lower"), os.Mkdir(rootfs, 0o755), os.Mkdir(changesDir, 0o700)); err != nil {
		return err
	}
	options := "lowerdir=lower,upperdir=changes/upper,workdir=changes/work"
	if rootless {
		options += ",userxattr"
	}
	// Without volatile, unmounting would flush the whole disk.
	err := mountOverlay(options + ",volatile")
	if err != nil && unix.Mount("tmpfs", changesDir, "tmpfs", 0, "mode=700") == nil {
		// Not every file system can hold an overlay's changes: a container's own root can't.
		err = mountOverlay(options)
	}
	if err != nil {
		return fmt.Errorf("mounting an overlay for the container's root: %w; an ordinary user needs Linux 5.11, or choose another engine", err)
	}
	if _, err := archive.Apply(context.Background(), filepath.Join(c.Bundle, rootfs), bytes.NewReader(c.Layer)); err != nil {
		return fmt.Errorf("applying the scratch layer: %w", err)
	}
	return nil
}

// mountProc gives runc the /proc of the helper's PID namespace, and returns the one that it covers.
func mountProc() (hostProc *os.Root, err error) {
	if hostProc, err = os.OpenRoot("/proc"); err != nil {
		return nil, err
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return nil, fmt.Errorf("mounting /proc for runc: %w; choose another engine", err)
	}
	return hostProc, nil
}

func mountOverlay(options string) error {
	if err := errors.Join(os.Mkdir("changes/upper", 0o755), os.Mkdir("changes/work", 0o700)); err != nil {
		return err
	}
	return unix.Mount("overlay", rootfs, "overlay", 0, options)
}

// removeBundle unmounts and deletes the bundle. It can't reach a bind mount's source, since those
// are mounted only in the container's namespace.
func (c *Container) removeBundle() error {
	for _, name := range []string{rootfs, changesDir} {
		_ = unix.Unmount(filepath.Join(c.Bundle, name), unix.MNT_DETACH) // it may not be mounted
	}
	return os.RemoveAll(c.Bundle)
}
