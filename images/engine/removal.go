package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// removal is a command that removes something of Podman's or Docker's, such as a container. A
// watcher process runs it when a pipe closes, so it runs even if this process is killed. Whoever
// else holds the pipe delays it. If the watcher is killed, this process runs the command, and if
// both are, the next one finds it in the journal.
type removal struct {
	pipe *os.File
	run  func() error
}

// removeLater arranges a removal by the engine.
func (p *loadedImage) removeLater(args []string, before ...*removal) (*removal, error) {
	return p.journal.runLater(slices.Concat([]string{p.name}, p.global, args), before...)
}

// runLater arranges a removal, which the removals in before will wait for.
func (j *journal) runLater(args []string, before ...*removal) (*removal, error) {
	trigger, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer trigger.Close()
	ctx, giveUp := context.WithCancel(context.Background())
	watcher := detached(ctx, append([]string{"/bin/sh", "-c", `read _; exec "$@"`, "sh"}, args...))
	watcher.Stdin = trigger
	for _, later := range before {
		if later != nil { // a kept image has none
			watcher.ExtraFiles = append(watcher.ExtraFiles, later.pipe)
		}
	}
	wait, err := startCommand(watcher)
	if err != nil {
		giveUp()
		return nil, errors.Join(err, pipe.Close())
	}
	forget := j.record(args)
	return &removal{pipe, sync.OnceValue(func() error {
		defer forget()
		_ = pipe.Close()
		defer time.AfterFunc(2*timeout, giveUp).Stop()
		err := wait()
		if !watcher.ProcessState.Exited() && ctx.Err() == nil {
			err = runToEnd(detached(ctx, args))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", strings.Join(args, " "), err)
		}
		return nil
	})}, nil
}

// detached returns a command that no signal to this process's group reaches.
func detached(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// create runs a command that makes what r removes, and removes it at once if the command fails.
func (r *removal) create(cmd *exec.Cmd, stdin io.Reader) error {
	cmd.Stdin, cmd.ExtraFiles = stdin, []*os.File{r.pipe}
	err := runToEnd(cmd)
	if err != nil {
		_ = r.run() // most likely there is nothing to remove
	}
	return err
}
