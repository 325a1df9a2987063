package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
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

// patience is how long an engine gets to finish what it is doing, once it has been told to stop.
const patience = time.Minute

// client is Podman or Docker, through its command line.
type client struct {
	name, version string
	// global goes before every verb, and create after that verb.
	global, create []string
	// rootless means that the engine's root is an ordinary user.
	rootless bool
	// joinsNamespaces means that a container can be put in a network namespace of this process.
	joinsNamespaces bool
}

func (c *client) Name() string                            { return c.name }
func (c *client) Version(context.Context) (string, error) { return c.version, nil }

// command is left to finish after ctx has ended: killing a client doesn't stop its daemon, which
// might then make something after the clean-up.
func (c *client) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.name, append(c.global[:len(c.global):len(c.global)], args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel, cmd.WaitDelay = nil, patience
	return cmd
}

// query runs a command that changes nothing, and decodes its answer.
func (c *client) query(ctx context.Context, answer any, args ...string) error {
	if _, err := exec.LookPath(c.name); err != nil {
		return errors.New("not installed")
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd := c.command(ctx, args...)
	cmd.Cancel = func() error { return cmd.Process.Kill() }
	var out bytes.Buffer
	cmd.Stdout = &out
	wait, err := begin(cmd)
	if err == nil {
		err = wait()
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(out.Bytes(), answer)
}

// begin starts a command whose complaints become the error of wait. They go to a file: if this
// process were killed, a pipe would end the command at its next word, in the middle of its work.
func begin(cmd *exec.Cmd) (wait func() error, err error) {
	complaints, err := namelessFile()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = complaints
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, complaints.Close())
	}
	return func() error {
		defer complaints.Close()
		err := cmd.Wait()
		if text, _ := io.ReadAll(io.NewSectionReader(complaints, 0, 4096)); err != nil && len(text) > 0 {
			return fmt.Errorf("%q", bytes.TrimSpace(text))
		}
		return err
	}, nil
}

// namelessFile is gone once it is closed, however this process ends.
func namelessFile() (*os.File, error) {
	file, err := os.CreateTemp("", "imgtool-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

func uniqueName() string { return "imgtool-" + strings.ToLower(rand.Text()) }

// removal is a command that waits in a process of its own for the end of a pipe, so it runs even
// if this process is killed. Whoever else holds the pipe delays it.
type removal struct {
	pipe *os.File
	run  func() error
}

// removeLater arranges a removal by the engine.
func (c *client) removeLater(args []string, before ...*removal) (*removal, error) {
	return runLater(slices.Concat([]string{c.name}, c.global, args), before...)
}

// runLater arranges a removal, which the removals in before will wait for.
func runLater(args []string, before ...*removal) (*removal, error) {
	trigger, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer trigger.Close()
	ctx, giveUp := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", `read _; exec "$@"`, "sh"}, args...)...)
	cmd.Stdin, cmd.SysProcAttr = trigger, &syscall.SysProcAttr{Setsid: true}
	for _, later := range before {
		cmd.ExtraFiles = append(cmd.ExtraFiles, later.pipe)
	}
	wait, err := begin(cmd)
	if err != nil {
		giveUp()
		return nil, errors.Join(err, pipe.Close())
	}
	return &removal{pipe, sync.OnceValue(func() error {
		_ = pipe.Close()
		defer time.AfterFunc(2*patience, giveUp).Stop()
		if err := wait(); err != nil {
			return fmt.Errorf("%s: %w", strings.Join(args, " "), err)
		}
		return nil
	})}, nil
}

// make runs a command that makes what r removes, and removes it at once if the command fails.
func (r *removal) make(cmd *exec.Cmd, stdin io.Reader) error {
	cmd.Stdin, cmd.ExtraFiles = stdin, []*os.File{r.pipe}
	wait, err := begin(cmd)
	if err == nil {
		err = wait()
	}
	if err != nil {
		_ = r.run() // most likely there is nothing to remove
	}
	return err
}
