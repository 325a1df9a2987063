package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/images/engine/internal/limits"
	"github.com/imgtool/imgtool/images/internal/tempfile"
)

// timeout is how long an engine gets to answer a query, or to finish once it has been told to stop.
const timeout = time.Minute

// unlabelled lets a container use its mounts under SELinux. The other way is to relabel the user's
// files, and even that would not let it connect to the keeper, a process of the host's.
const unlabelled = "--security-opt=label=disable"

var errNotInstalled = errors.New("not installed")

// client is Podman or Docker, through its command line.
type client struct {
	name, version string
	// storage tells this engine's containers and images from those of another of the same name.
	storage string
	// global holds the flags that precede every subcommand, and create the extra flags of create.
	global, create []string
	// rootless means that the engine's root is an ordinary user.
	rootless bool
	// joinsNamespaces means that a container can be put in a network namespace of this process.
	joinsNamespaces bool
	// desktop means Docker Desktop.
	desktop bool
	machine limits.Machine
}

func (c *client) Name() string                            { return c.name }
func (c *client) Version(context.Context) (string, error) { return c.version, nil }

// folderName tells this engine's part of a cache folder from the others'.
func (c *client) folderName() string {
	return fmt.Sprintf("%s-%.8x", c.name, sha256.Sum256([]byte(c.storage)))
}

// command returns a call of the engine's client. It is left to finish after ctx has ended: killing
// a client doesn't stop its daemon, which might then create something after the clean-up.
func (c *client) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := detached(ctx, slices.Concat([]string{c.name}, c.global, args))
	cmd.Cancel, cmd.WaitDelay = nil, timeout
	return cmd
}

// query runs a command that changes nothing, and decodes its answer.
func (c *client) query(ctx context.Context, answer any, args ...string) error {
	out, err := c.output(ctx, args...)
	if err != nil {
		return err
	}
	return json.Unmarshal(out, answer)
}

// output runs a command that changes nothing.
func (c *client) output(ctx context.Context, args ...string) ([]byte, error) {
	if _, err := exec.LookPath(c.name); err != nil {
		return nil, errNotInstalled
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cmd := c.command(ctx, args...)
	cmd.Cancel = func() error { return cmd.Process.Kill() }
	var out bytes.Buffer
	cmd.Stdout = &out
	err := runToEnd(cmd)
	return out.Bytes(), err
}

// runToEnd runs a command, and returns its standard error as the error if it fails.
func runToEnd(cmd *exec.Cmd) error {
	wait, err := startCommand(cmd)
	if err != nil {
		return err
	}
	return wait()
}

// startCommand starts a command whose standard error becomes the error of wait. That goes to a
// file: if this process were killed, a pipe would end the command at its next write, in the middle
// of its work.
func startCommand(cmd *exec.Cmd) (wait func() error, err error) {
	stderr, err := tempfile.Unlinked()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = stderr
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, stderr.Close())
	}
	return func() error {
		defer stderr.Close()
		err := cmd.Wait()
		if text, _ := io.ReadAll(io.NewSectionReader(stderr, 0, 4096)); err != nil && len(text) > 0 {
			return fmt.Errorf("%q", bytes.TrimSpace(text))
		}
		return err
	}, nil
}

func uniqueName() string { return "imgtool-" + strings.ToLower(rand.Text()) }
