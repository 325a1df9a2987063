package agentrun

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"
)

// grace is how long a command has to end once it is told to.
const grace = 10 * time.Second

// forwardSignals collects this process's signals for the container. The context that it returns
// ends only when the command outlasts SIGTERM or SIGHUP, as an interactive shell does.
func forwardSignals(ctx context.Context) (running context.Context, signals <-chan os.Signal, stop func()) {
	running, kill := context.WithCancel(context.WithoutCancel(ctx))
	passed, ending := make(chan os.Signal, 16), make(chan os.Signal, 1)
	signal.Notify(passed, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2)
	signal.Notify(ending, syscall.SIGTERM, syscall.SIGHUP)
	// A reader that goes away, as head does, must not end this process before it has cleaned up.
	unread := make(chan os.Signal, 1)
	signal.Notify(unread, syscall.SIGPIPE)
	go func() {
		select {
		case <-ending:
			time.AfterFunc(grace, kill)
		case <-running.Done():
		}
	}()
	return running, passed, func() {
		kill()
		for _, c := range []chan os.Signal{passed, ending, unread} {
			signal.Stop(c)
		}
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// notices returns where the keeper explains its refusals.
func notices(stderr io.Writer, tty bool) io.Writer {
	if tty {
		return rawLines{stderr}
	}
	return stderr
}

// rawLines writes to a terminal in raw mode, where a newline alone keeps its column.
type rawLines struct{ io.Writer }

func (w rawLines) Write(text []byte) (int, error) {
	_, err := w.Writer.Write(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")))
	return len(text), err
}
