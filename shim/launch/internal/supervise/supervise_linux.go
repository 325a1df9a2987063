// Package supervise does PID 1's work around one command: it hands over the terminal, forwards
// signals, reaps orphans and reports how the command ended.
package supervise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Exit codes, as a shell gives them.
const (
	cannotRun = 126
	notFound  = 127
	signalled = 128
)

// haltSystemd is SIGRTMIN+3, the stop signal of images made for systemd.
const haltSystemd = syscall.Signal(37)

// Catch starts collecting the usual signals, and Run adds the rest. Registering a signal takes two
// thread switches, so registering all of them here would slow the launch on a busy machine. None is
// ignored, because the command would inherit that.
func Catch() chan os.Signal {
	signals := make(chan os.Signal, 128)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM,
		unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, haltSystemd)
	return signals
}

// Await returns the result of the work before the command, or an exit code when a signal asks the
// container to end first.
func Await[T any](work <-chan T, signals <-chan os.Signal) (result T, code int) {
	for {
		select {
		case result = <-work:
			return result, 0
		case sig := <-signals:
			switch sig {
			case unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT:
				return result, signalled + int(sig.(syscall.Signal))
			}
		}
	}
}

// Run runs the command to its end and returns its exit code. The error says why it did not start.
// Run reaps every child, so no other may be waited for while it runs.
func Run(command []string, signals chan os.Signal) (int, error) {
	if len(command) == 0 {
		return notFound, errors.New("no command to run; give one after the image's name")
	}
	// Orphans come here even where something else is PID 1.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	pid, err := startInForeground(command)
	if err != nil {
		return notStarted(command[0], err)
	}
	go signal.Notify(signals)
	go forward(signals, pid)
	return reap(pid)
}

// Exec replaces this process with the command, as a shell's exec does. It returns only if the
// command did not start.
func Exec(command []string) (int, error) {
	name, err := find(command[0])
	if err == nil {
		err = syscall.Exec(name, command, os.Environ())
	}
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line
		err = syscall.Exec("/bin/sh", append([]string{"sh", name}, command[1:]...), os.Environ())
	}
	return notStarted(command[0], err)
}

func notStarted(program string, err error) (int, error) {
	if errors.Is(err, fs.ErrNotExist) {
		return notFound, fmt.Errorf("%q: command not found", program)
	}
	return cannotRun, fmt.Errorf("%q: can't be run: %w", program, err)
}

// startInForeground starts the command in a process group of its own, in the terminal's foreground.
// Keys such as Ctrl-C then reach it once, and a shell can do job control.
func startInForeground(command []string) (int, error) {
	attributes := &syscall.SysProcAttr{Setpgid: true}
	if tty, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		defer unix.Close(tty)
		group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
		attributes.Foreground, attributes.Ctty = err == nil && int(group) == unix.Getpgrp(), tty
	}
	return start(command, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}, Sys: attributes})
}

func start(command []string, attributes *syscall.ProcAttr) (int, error) {
	name, err := find(command[0])
	if err != nil {
		return 0, err
	}
	attributes.Env = os.Environ()
	return syscall.ForkExec(name, command, attributes)
}

// find searches PATH as a shell does, telling a file that is not executable from a missing one.
func find(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	if found, err := exec.LookPath(name); err == nil || errors.Is(err, exec.ErrDot) {
		return found, nil
	}
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if info, err := os.Stat(filepath.Join(folder, name)); err == nil && !info.IsDir() {
			return "", fs.ErrPermission
		}
	}
	return "", fs.ErrNotExist
}

func forward(signals <-chan os.Signal, pid int) {
	for sig := range signals {
		switch sig {
		case unix.SIGCHLD, unix.SIGURG, unix.SIGPIPE, unix.SIGTTIN, unix.SIGTTOU:
			// These are about this process: Go's scheduler sends itself SIGURG.
		default:
			send(pid, sig.(syscall.Signal))
		}
	}
}

// send gives SIGINT and SIGQUIT to the whole group, as a terminal does: a script acts on them only once
// its child has.
func send(pid int, number syscall.Signal) {
	if number != unix.SIGINT && number != unix.SIGQUIT || unix.Kill(-pid, number) != nil {
		_ = unix.Kill(pid, number)
	}
}

func reap(command int) (int, error) {
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return cannotRun, fmt.Errorf("waiting for the command: %w", err)
		case pid != command:
		case status.Exited():
			return status.ExitStatus(), nil
		case status.Signaled():
			return signalled + int(status.Signal()), nil
		case status.StopSignal() == unix.SIGTSTP:
			// Ctrl-Z with no shell above the command would freeze the container for good.
			_ = unix.Kill(-command, unix.SIGCONT)
		}
	}
}
