// Package realgit queries the real git with the folder, global options and environment of the
// command that is being judged. No query changes anything.
package realgit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
)

// Git is the real git with one command's environment and global options.
type Git struct {
	Path string
	Env  []string
	// Command gives the global options.
	Command cmdline.Command
}

// Failure is the error for a query at which git exited with a non-zero code.
type Failure struct {
	Code   int
	Stderr string
}

func (f *Failure) Error() string {
	return fmt.Sprintf("git exited with %d: %s", f.Code, strings.Join(strings.Fields(f.Stderr), " "))
}

// Output returns what git prints, which may be something even where the error is a *Failure.
func (g Git) Output(ctx context.Context, args ...string) (string, error) {
	stdout, _, err := g.Run(ctx, nil, args...)
	return stdout, err
}

// Succeeds reports whether git succeeds. Only a git that could not be run is an error.
func (g Git) Succeeds(ctx context.Context, args ...string) (bool, error) {
	_, err := g.Output(ctx, args...)
	if _, refused := errors.AsType[*Failure](err); refused {
		return false, nil
	}
	return err == nil, err
}

// Untranslated is the environment in which git's messages can be matched.
func Untranslated() []string { return []string{"LC_ALL=C", "LANGUAGE=C"} }

// Run is Output with more environment, and returns standard error too.
func (g Git) Run(ctx context.Context, env []string, args ...string) (stdout, stderr string, err error) {
	// Most verbs refuse to run under a super-prefix, which says nothing about the repository.
	cmd := exec.CommandContext(ctx, g.Path, append(g.Command.GlobalWords("--super-prefix"), args...)...)
	cmd.Env = append(slices.DeleteFunc(slices.Clone(g.Env), altersQueries), env...)
	var errOut bytes.Buffer
	cmd.Stderr = &errOut
	// An ssh master or a credential cache may outlive git and keep its standard error open.
	cmd.WaitDelay = 2 * time.Second
	out, err := wholeOutput(cmd)
	if exit, ran := errors.AsType[*exec.ExitError](err); ran && exit.Exited() {
		err = &Failure{Code: exit.ExitCode(), Stderr: errOut.String()}
	} else if errors.Is(err, exec.ErrWaitDelay) {
		err = nil
	} else if err != nil {
		err = fmt.Errorf("running %s: %w", g.Path, err)
	}
	return string(out), errOut.String(), err
}

// wholeOutput runs cmd and reads its output to the end. Unlike with cmd.Output, WaitDelay can't cut
// that short: part of a dry run's report would pass for a harmless push.
func wholeOutput(cmd *exec.Cmd) ([]byte, error) {
	pipe, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	out, readErr := io.ReadAll(pipe)
	return out, cmp.Or(readErr, cmd.Wait())
}

// altersQueries reports whether a variable turns on tracing, or would affect a query although it
// doesn't affect the command itself.
func altersQueries(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return strings.HasPrefix(name, "GIT_TRACE") || name == "GIT_CONFIG" || name == "GIT_INTERNAL_SUPER_PREFIX"
}

// Getenv returns the variable's first value, as C's getenv does.
func (g Git) Getenv(name string) string {
	for _, variable := range g.Env {
		if rest, found := strings.CutPrefix(variable, name); found && strings.HasPrefix(rest, "=") {
			return rest[1:]
		}
	}
	return ""
}

// Rejects reports whether git refuses an option as unknown or ambiguous. With an empty verb it asks
// about a global option.
func (g Git) Rejects(ctx context.Context, verb, option string) bool {
	// The second -h ends the command even where the option takes the first as its value.
	_, stderr, _ := g.Run(ctx, Untranslated(), append(strings.Fields(verb), option, "-h", "-h")...)
	message := strings.TrimPrefix(stderr, "error: ")
	return strings.HasPrefix(message, "unknown option") || strings.HasPrefix(message, "unknown switch") ||
		strings.HasPrefix(message, "ambiguous option")
}
