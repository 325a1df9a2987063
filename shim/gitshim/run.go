package gitshim

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/imgtool/imgtool/shim/gitshim/internal/effect"
)

// restoreSignals undoes the Go runtime's signal settings. It does nothing in a build without
// signals_linux.go, where git starts with Go's settings, as any Go program's child does.
var restoreSignals = func() {}

// execGit replaces this process with the real git, and returns only if it can't.
func (s *shim) execGit(ctx context.Context, runsCommands bool) (err error) {
	argv, env := s.argv, s.git.Env
	if runsCommands {
		if argv, env, err = s.withShimPath(ctx); err != nil {
			return err
		}
	}
	restoreSignals()
	return fmt.Errorf("running %s: %w", s.git.Path, syscall.Exec(s.git.Path, argv, env))
}

// runWithInput runs git as a child and passes it its standard input, each part once it has been
// judged.
func (s *shim) runWithInput(e *effect.Effect) int {
	cmd := &exec.Cmd{Path: s.git.Path, Args: s.argv, Env: s.git.Env, Stdout: os.Stdout, Stderr: os.Stderr}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return printError(fmt.Errorf("running %s: %w", s.git.Path, err), exitNoGit)
	}
	go forwardSignals(cmd.Process)

	denied := make(chan int, 1)
	go func() {
		for {
			if _, err := stdin.Write(e.Input.Judged); err != nil || e.Input.More == nil {
				stdin.Close()
				return
			}
			if err := e.Input.More(); err != nil {
				e.Action.Doubt = err.Error()
			}
			if denial := s.policy.Decide(e.Action); denial != nil {
				// The signal makes git drop its transaction, where the end of input might commit
				// it.
				denied <- deny(s.argv, e.Verb, *denial)
				_ = cmd.Process.Signal(syscall.SIGTERM)
				return
			}
		}
	}()

	_ = cmd.Wait() // the state below says how it ended
	select {
	case code := <-denied:
		return code
	default:
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return cmd.ProcessState.ExitCode()
}

func forwardSignals(to *os.Process) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	for received := range signals {
		_ = to.Signal(received) // git may have ended
	}
}
