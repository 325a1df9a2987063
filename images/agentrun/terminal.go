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

// gracePeriod is how long a command has to end once it is told to.
const gracePeriod = 10 * time.Second

// forwardSignals collects this process's signals for the container. The context that it returns
// ends one grace period after SIGTERM or SIGHUP, which an interactive shell ignores.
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
			time.AfterFunc(gracePeriod, kill)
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

// notices returns the writer for the keeper's refusals. Each write is one line.
func notices(stderr io.Writer, tty bool) io.Writer {
	if tty {
		return &screenNotices{screen: stderr, shown: map[string]bool{}}
	}
	return stderr
}

// screenNotices shares a terminal with the agent, so a client that keeps trying is shown once.
type screenNotices struct {
	screen io.Writer
	shown  map[string]bool
}

func (n *screenNotices) Write(line []byte) (int, error) {
	const remembered = 1000
	if n.shown[string(line)] {
		return len(line), nil
	}
	if len(n.shown) == remembered {
		clear(n.shown)
	}
	n.shown[string(line)] = true
	// The terminal is in raw mode, where a newline alone keeps its column.
	_, err := n.screen.Write(bytes.ReplaceAll(line, []byte("\n"), []byte("\r\n")))
	return len(line), err
}
