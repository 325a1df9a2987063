package agentrun

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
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
	signal.Notify(passed, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	signal.Notify(ending, syscall.SIGTERM)
	// Asking for SIGHUP would undo nohup.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(passed, syscall.SIGHUP)
		signal.Notify(ending, syscall.SIGHUP)
	}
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

// heldNotices keeps the keeper's lines off a terminal while the command draws on it. Each write is one
// line.
type heldNotices struct {
	screen io.Writer

	mu      sync.Mutex
	holding bool
	lines   []string
	dropped int
}

func (n *heldNotices) Write(line []byte) (int, error) {
	const most = 30
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case !n.holding:
		return n.screen.Write(line)
	case slices.Contains(n.lines, string(line)):
	case len(n.lines) < most:
		n.lines = append(n.lines, string(line))
	default:
		n.dropped++
	}
	return len(line), nil
}

func (n *heldNotices) hold(holding bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.holding = holding
}

// show prints each line that was held, once.
func (n *heldNotices) show() {
	n.hold(false)
	fmt.Fprint(n.screen, strings.Join(n.lines, ""))
	if n.dropped > 0 {
		fmt.Fprintf(n.screen, "imgtool: %d more notices are left out; --audit FILE keeps them all\n", n.dropped)
	}
}
