package engine

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/term"
)

// streams connects an engine's process to a launch's streams, and keeps the start of its standard
// error, where engines report their own failures.
type streams struct {
	mu   sync.Mutex // the launch's two writers may be one
	head []byte
	// restoreTerminal undoes the raw mode in which a killed engine leaves the launch's terminal.
	restoreTerminal func()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func connect(cmd *exec.Cmd, l Launch) *streams {
	s := &streams{restoreTerminal: saveTerminal(l)}
	cmd.Stdin, cmd.Stdout = l.Stdin, l.Stdout
	if _, direct := l.Stdout.(*os.File); !direct && l.Stdout != nil {
		cmd.Stdout = writerFunc(func(p []byte) (int, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			return l.Stdout.Write(p)
		})
	}
	cmd.Stderr = writerFunc(func(p []byte) (int, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.head = append(s.head, p[:min(len(p), 4096-len(s.head))]...)
		return cmp.Or(l.Stderr, io.Discard).Write(p)
	})
	return s
}

func saveTerminal(l Launch) (restore func()) {
	file, ok := l.Stdin.(*os.File)
	if !ok || !l.TTY {
		return func() {}
	}
	fd := int(file.Fd())
	before, err := term.GetState(fd)
	return func() {
		// Setting a terminal's mode stops a background process, so it is set only if it differs.
		if after, afterErr := term.GetState(fd); err == nil && afterErr == nil && *after != *before {
			_ = term.Restore(fd, before)
		}
	}
}

func (s *streams) stderrStart() string { return strings.TrimSpace(string(s.head)) }

// execFailure returns an error if the kernel would not execute the first program. That is the one
// failure that engines report as the container's exit code.
func (s *streams) execFailure(code int, program, arch string) error {
	line := s.stderrStart()
	byRuntime := strings.HasPrefix(line, "exec /") && strings.Contains(line, program+": ") ||
		strings.Contains(line, "exec user process caused") || strings.Contains(line, "exec container process")
	if code != 1 && code != 255 || !byRuntime || strings.Contains(line, "\n") {
		return nil
	}
	if strings.Contains(strings.ToLower(line), "exec format error") {
		return fmt.Errorf("this machine can't execute %q of this %s image (exec format error); use a machine of that architecture", program, arch)
	}
	return fmt.Errorf("starting the container: %q", line)
}

// relay reports that the launch has started. It then hands its signals, and changes of the terminal's
// size, to send until stop is called.
func relay(l Launch, send func(syscall.Signal)) (stop func()) {
	if l.Started != nil {
		l.Started()
	}
	resized, done := make(chan os.Signal, 1), make(chan struct{})
	if l.TTY {
		signal.Notify(resized, syscall.SIGWINCH)
	}
	go func() {
		for signals := l.Signals; ; {
			select {
			case <-done:
				return
			case <-resized:
				send(syscall.SIGWINCH)
			case received, open := <-signals:
				if number, ok := received.(syscall.Signal); ok {
					send(number)
				} else if !open {
					signals = nil
				}
			}
		}
	}()
	return func() {
		signal.Stop(resized)
		close(done)
	}
}
