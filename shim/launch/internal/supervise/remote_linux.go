package supervise

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/internal/stream"
)

// RunFor is Run for a command whose streams and signals are a client's. If the client goes, the command
// gets SIGHUP, as from a closed terminal.
func RunFor(client *stream.Conn, command stream.Command) (int, error) {
	if command.Dir != "" {
		if err := os.Chdir(command.Dir); err != nil {
			return cannotRun, err
		}
	}
	stdio, err := stream.NewStdio(command.Terminal, func(f stream.Frame) { _ = client.Send(f) })
	if err != nil {
		return cannotRun, fmt.Errorf("making the command's streams: %w", err)
	}
	defer stdio.Close()
	_ = client.Send(stream.Value(stream.Started, stdio.IsTerminal()))
	return runOn(stdio, command.Argv, func(pid int) {
		go func() {
			stdio.Feed(client, func(number syscall.Signal) { send(pid, number) })
			_ = unix.Kill(-pid, unix.SIGHUP)
		}()
	})
}

// runOn runs a command on those streams, in a session of its own.
func runOn(stdio *stream.Stdio, command []string, started func(pid int)) (int, error) {
	if len(command) == 0 {
		return notFound, errors.New("no command to run")
	}
	pid, err := start(command, &syscall.ProcAttr{
		Files: []uintptr{stdio.In.Fd(), stdio.Out.Fd(), stdio.Err.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: stdio.IsTerminal()},
	})
	if err != nil {
		return notStarted(command[0], err)
	}
	started(pid)
	return reap(pid)
}
