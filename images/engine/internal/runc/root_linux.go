package runc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	"golang.org/x/sys/unix"
)

const (
	// changesDir holds what the container writes to its root.
	changesDir    = "changes"
	overlayRemedy = "an ordinary user needs Linux 5.11, or choose another engine"
)

// mountRoot enters the bundle and lays a writable overlay over the unpacked image, which stays as
// it is.
func (c *Container) mountRoot(rootless bool) error {
	if err := enter(c.Bundle); err != nil {
		return err
	}
	lower, err := openLower(c.Unpacked)
	if err := errors.Join(err, os.Mkdir(rootfs, 0o755)); err != nil {
		return err
	}
	// Without volatile, unmounting would flush the whole disk.
	const upper = changesDir + "/upper"
	err = mountOverlay(lower, upper, rootless, ",volatile")
	if err != nil && unix.Mount("tmpfs", changesDir, "tmpfs", 0, "mode=700") == nil {
		// Not every file system can hold an overlay's changes: a container's own root can't.
		err = mountOverlay(lower, upper, rootless, "")
	}
	if err != nil {
		return fmt.Errorf("mounting an overlay for the container's root: %w; %s", err, overlayRemedy)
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

// enter changes to a folder, and keeps the helper's mounts from the rest of the machine.
func enter(dir string) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("keeping the container's mounts to itself: %w", err)
	}
	return os.Chdir(dir)
}

// openLower returns an overlay's lowerdir for unpacked folders. Naming them by open files keeps it
// short, and keeps commas and colons in the cache's path out of it.
func openLower(folders []string) (string, error) {
	var names []string
	for _, folder := range slices.Backward(folders) {
		fd, err := unix.Open(filepath.Join(folder, rootfs), unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return "", fmt.Errorf("opening %s in the cache: %w", folder, err)
		}
		names = append(names, "/proc/self/fd/"+strconv.Itoa(fd))
	}
	return strings.Join(names, ":"), nil
}

// mountOverlay mounts an overlay on rootfs.
func mountOverlay(lower, upper string, rootless bool, options string) error {
	const work = changesDir + "/work"
	if err := errors.Join(os.MkdirAll(work, 0o700), os.MkdirAll(upper, 0o755)); err != nil {
		return err
	}
	if rootless {
		options += ",userxattr"
	}
	return unix.Mount("overlay", rootfs, "overlay", 0, "lowerdir="+lower+",upperdir="+upper+",workdir="+work+options)
}

// removeBundle unmounts and deletes the bundle. It can't reach a bind mount's source, since those
// are mounted only in the container's namespace.
func (c *Container) removeBundle() error {
	for _, name := range []string{rootfs, changesDir} {
		_ = unix.Unmount(filepath.Join(c.Bundle, name), unix.MNT_DETACH) // it may not be mounted
	}
	return os.RemoveAll(c.Bundle)
}
