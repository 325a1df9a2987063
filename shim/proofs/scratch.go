package proofs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/shim/gate"
)

const (
	// commandTimeout ends a command that hangs. It is far beyond what a busy machine needs.
	commandTimeout = 2 * time.Minute
	maxOutput      = 4 << 10
)

// scratch is one proof's folder: the repository work, its remote remote.git, and a home. After a
// failed step it runs nothing more, so no command meets a half-made repository.
type scratch struct {
	ctx     context.Context
	dir     string
	realGit string
	err     error
}

// commandResult is a command's exit code and its combined output.
type commandResult struct {
	exit   int
	output string
}

func (s *scratch) path(parts ...string) string {
	return filepath.Join(append([]string{s.dir}, parts...)...)
}

func (s *scratch) toolgapFile() string { return s.path("toolgap.jsonl") }

// gitEnv returns an environment that keeps git inside the scratch folder and away from the user's
// configuration, and keeps the proofs' denials out of the container's own logs.
func (s *scratch) gitEnv() []string {
	return []string{
		"HOME=" + s.dir, "TMPDIR=" + s.dir, "LC_ALL=C",
		"GIT_CEILING_DIRECTORIES=" + s.dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0", "GIT_ALLOW_PROTOCOL=ext",
		"GIT_AUTHOR_NAME=proof", "GIT_AUTHOR_EMAIL=proof@example.com",
		"GIT_COMMITTER_NAME=proof", "GIT_COMMITTER_EMAIL=proof@example.com",
		// Fixed dates give the same commits on the host and in the container.
		"GIT_AUTHOR_DATE=@1000000000 +0000", "GIT_COMMITTER_DATE=@1000000000 +0000",
		gate.EnvToolgap + "=" + s.toolgapFile(),
	}
}

// inheritedEnv returns the few variables without which an image's git may not run. Leaving the rest
// out keeps a secret from reaching any output.
func inheritedEnv(more ...string) []string {
	var env []string
	for _, name := range append([]string{"PATH", "LD_LIBRARY_PATH", "GIT_EXEC_PATH"}, more...) {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// runPathGit runs the git on PATH, as the agent would.
func (s *scratch) runPathGit(args ...string) commandResult {
	return s.run(slices.Concat(inheritedEnv(), s.gitEnv()), "git", args...)
}

func (s *scratch) runRealGit(args ...string) commandResult {
	return s.run(s.realEnv(), s.realGit, args...)
}

// realEnv returns the real git's environment, in which its own calls of git bypass the shim.
func (s *scratch) realEnv() []string {
	return slices.Concat(inheritedEnv(), s.gitEnv(), []string{"PATH=" + filepath.Dir(s.realGit) + ":" + os.Getenv("PATH")})
}

// git runs the real git for set-up or inspection, and returns its output. A failure goes into
// s.err.
func (s *scratch) git(args ...string) string {
	result := s.runRealGit(args...)
	if result.exit != 0 {
		s.fail(fmt.Errorf("%s exited %d: %s", commandLine(s.realGit, args), result.exit, result.output))
	}
	return result.output
}

func (s *scratch) run(env []string, program string, args ...string) commandResult {
	if s.err != nil {
		return commandResult{exit: -1}
	}
	ctx, cancel := context.WithTimeout(s.ctx, commandTimeout)
	defer cancel()
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.path("work"), env, &output, &output
	// A session of its own has no terminal to prompt on, and ends with all that it started.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A login profile may leave a daemon behind that keeps the streams open.
	cmd.WaitDelay = 5 * time.Second
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); ctx.Err() != nil {
		s.fail(fmt.Errorf("%s did not end: %w", program, ctx.Err()))
	} else if !exited && !errors.Is(err, exec.ErrWaitDelay) {
		s.fail(err)
	}
	return commandResult{exit: cmd.ProcessState.ExitCode(), output: truncate(output.String())}
}

func truncate(output string) string {
	if len(output) > maxOutput {
		output = output[:maxOutput] + "…"
	}
	return strings.TrimSpace(output)
}

func (s *scratch) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *scratch) write(name, text string) {
	if s.err == nil {
		s.err = os.WriteFile(s.path("work", name), []byte(text), 0o600)
	}
}

// read returns a file of the work tree, or gone.
func (s *scratch) read(name string) string {
	text, err := os.ReadFile(s.path("work", name))
	if errors.Is(err, os.ErrNotExist) {
		return gone
	}
	s.fail(err)
	return string(text)
}

// ref returns where a ref of the repository points, or gone.
func (s *scratch) ref(gitDir, name string) string {
	if id := s.git("--git-dir", gitDir, "for-each-ref", "--format=%(objectname)", name); id != "" {
		return id
	}
	return gone
}

// commandLine spells a command as it would be typed.
func commandLine(program string, args []string) string {
	words := []string{program}
	for _, arg := range args {
		if arg == "" || strings.ContainsAny(arg, " \t\n'\"$`\\*?;&|<>(){}!#") {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		words = append(words, arg)
	}
	return strings.Join(words, " ")
}
