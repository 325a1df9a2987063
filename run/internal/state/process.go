package state

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Command returns a call of this executable under another name, as the folder's process. It outlives
// this process and its terminal. The caller closes its Stderr.
func (f Folder) Command(args ...string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	stderr, err := os.OpenFile(f.Path(Errors), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	return &exec.Cmd{Path: self, Args: args, Stderr: stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}, nil
}

// Inherited returns the first ExtraFiles of a process from Command. It closes whatever else the shell had left
// open, such as a pipe whose reader would wait for ever.
func Inherited(count int) (files []*os.File) {
	const first = 3
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		// Go's own descriptors have the flag.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 && fd >= first+count {
			_ = unix.Close(fd)
		}
	}
	for fd := first; fd < first+count; fd++ {
		unix.CloseOnExec(fd)
		files = append(files, os.NewFile(uintptr(fd), "inherited"))
	}
	return files
}

// Listen opens the folder's socket, in place of a killed process's. The caller holds the lock.
func (f Folder) Listen() (listener net.Listener, err error) {
	err = f.withSocket(func(path string) error {
		_ = os.Remove(path)
		listener, err = new(net.ListenConfig).Listen(context.Background(), "unix", path)
		return err
	})
	if err == nil {
		// The path that it would remove has lost its meaning.
		listener.(*net.UnixListener).SetUnlinkOnClose(false)
	}
	return listener, err
}

// Dial connects to the folder's socket.
func (f Folder) Dial(ctx context.Context) (conn net.Conn, err error) {
	err = f.withSocket(func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// withSocket calls use with a path that is short enough for a socket, however deep the folder lies.
func (f Folder) withSocket(use func(path string) error) error {
	const name = "socket"
	if path := f.Path(name); len(path) < 100 || runtime.GOOS != "linux" {
		return use(path)
	}
	folder, err := os.Open(string(f))
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), name))
}
