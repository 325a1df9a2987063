package runc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// defaultStateRoot is where root's runc keeps the state of its containers.
const defaultStateRoot = "/run/runc"

// containerID derives a container's name from its bundle, so that the bundle alone is enough to
// find what a killed run left behind.
func containerID(bundle string) string { return "imgtool-" + strings.ToLower(filepath.Base(bundle)) }

// stateRoot returns the folder for runc's --root: the default one where it can be written, so that
// runc list shows the container, and else one in the bundle.
func stateRoot(bundle string, rootless bool) string {
	if !rootless && os.MkdirAll(defaultStateRoot, 0o700) == nil && unix.Access(defaultStateRoot, unix.W_OK) == nil {
		return defaultStateRoot
	}
	return filepath.Join(bundle, "state")
}

var (
	statePID  = regexp.MustCompile(`"init_process_pid":\d+`)
	fdinfoPID = regexp.MustCompile(`\nPid:\t([1-9]\d*)`)
)

// publishPID lets the owner's runc exec, kill and list find the container. runc records the ID that
// the first process has in the helper's PID namespace; this replaces it with the one in hostProc.
func publishPID(state string, pid int, hostProc *os.Root) error {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	info, err := hostProc.ReadFile(fmt.Sprintf("self/fdinfo/%d", pidfd))
	hostPID := fdinfoPID.FindSubmatch(info)
	if hostPID == nil {
		return errors.Join(err, os.ErrProcessDone)
	}
	// The file is changed in place: a new one could appear while runc is removing the folder.
	file, err := os.OpenFile(filepath.Join(state, "state.json"), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	before, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	after := statePID.ReplaceAllLiteral(before, fmt.Appendf(nil, `"init_process_pid":%s`, hostPID[1]))
	_, err = file.WriteAt(append(after, bytes.Repeat([]byte(" "), max(len(before)-len(after), 0))...), 0)
	return err
}

// removeFolder deletes an unpacked image or a bundle. If the bundle's runc was killed, its cgroups
// and its state go first: runc makes the state's folder before the cgroups and removes it after
// them.
func removeFolder(dir string, rootless bool) error {
	id := containerID(dir)
	state := filepath.Join(stateRoot(dir, rootless), id)
	switch _, err := os.Lstat(state); {
	case err == nil:
		if err := removeCgroups(id); err != nil {
			return err
		}
		if err := os.RemoveAll(state); err != nil {
			return err
		}
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	return os.RemoveAll(dir)
}

// removeCgroups finds a container's cgroups by name. runc delete would miss those of a runc that
// was killed before it recorded them. The kernel refuses to remove one that still holds a process.
func removeCgroups(id string) error {
	return filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != id {
			return nil // the cgroups of others come and go, and may be unreadable
		}
		if err := os.Remove(path); err != nil {
			return err
		}
		return fs.SkipDir
	})
}
