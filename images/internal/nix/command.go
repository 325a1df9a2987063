package nix

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/imgtool/imgtool/images/internal/spec"
	"github.com/imgtool/imgtool/shim/oneline"
)

// command runs the user's Nix, with the user's own store, binary caches and builders.
type command struct {
	// dir is where relative installables start.
	dir string
	// system is the one whose packages a flake is asked for.
	system   string
	progress io.Writer
}

// Check returns an error if a spec needs Nix and this machine has none, so that no slow work comes
// first.
func Check(s *spec.Spec) error {
	for _, stage := range s.Stages {
		if len(stage.Nix) == 0 {
			continue
		}
		if _, err := exec.LookPath("nix"); err != nil {
			return stage.Errorf("nix", "this needs Nix, and there is no nix on PATH; install Nix 2.8 or later (on Debian, the package nix-setup-systemd), or take nix out of the spec")
		}
	}
	return nil
}

// nixError is Nix's own reason for failing, on one line.
type nixError string

func (r nixError) Error() string { return "Nix says: " + string(r) }

func (c command) run(ctx context.Context, stdout io.Writer, args ...string) error {
	cmd := exec.CommandContext(ctx, "nix", append([]string{"--extra-experimental-features", "nix-command flakes"}, args...)...)
	log := &log{progress: c.progress}
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.dir, stdout, log
	// An interrupted Nix ends its builders; a killed one leaves them running.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 30*time.Second
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		return cmp.Or[error](ctx.Err(), nixError(cmp.Or(log.reason(), err.Error())))
	}
	return err
}

func (c command) decode(ctx context.Context, into any, args ...string) error {
	var out bytes.Buffer
	if err := c.run(ctx, &out, args...); err != nil {
		return err
	}
	if err := json.Unmarshal(out.Bytes(), into); err != nil {
		return fmt.Errorf("reading the answer of nix %s: %w", args[0], err)
	}
	return nil
}

// log is Nix's standard error. It shows progress, but holds back everything from the first error
// on, so that the error is reported only once, by imgtool.
type log struct {
	progress io.Writer
	partial  []byte
	failure  string
}

var colour = regexp.MustCompile(`\x1b\[[0-9;]*[A-Za-z]`)

func (l *log) Write(p []byte) (int, error) {
	l.partial = append(l.partial, p...)
	for {
		raw, rest, whole := bytes.Cut(l.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		l.partial = rest
		if line := colour.ReplaceAllString(string(raw), ""); l.failure != "" || strings.HasPrefix(line, "error:") {
			l.failure += line + "\n"
		} else {
			fmt.Fprintln(l.progress, "nix:", oneline.Text(line))
		}
	}
}

// trace is what newer versions of Nix print before the cause of an error in evaluation.
var trace = regexp.MustCompile(`(?s)^error:(\s+… .*?\n +error:)?`)

// reason returns Nix's error on one line. It keeps both ends of a long one, since a failed build's
// cause may be at either.
func (l *log) reason() string {
	const end = 700
	text := []rune(strings.Join(strings.Fields(trace.ReplaceAllString(l.failure+string(l.partial), "")), " "))
	if len(text) > 2*end {
		return oneline.Text(string(text[:end]) + " ... " + string(text[len(text)-end:]))
	}
	return oneline.Text(strings.TrimSuffix(string(text), "."))
}
