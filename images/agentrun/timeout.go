package agentrun

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/images/engine"
)

// exitTimeout is the exit code of a command that ran out of time, as timeout(1) has it.
const exitTimeout = 124

// timed is an image whose launches get SIGTERM after a timeout, and are killed one grace period
// later. A timeout of zero means none.
type timed struct {
	engine.Prepared
	timeout time.Duration
}

func (t timed) Run(ctx context.Context, launch engine.Launch) (int, error) {
	if t.timeout <= 0 {
		return t.Prepared.Run(ctx, launch)
	}
	running, kill := context.WithCancel(ctx)
	defer kill()
	expired, signals := make(chan struct{}), make(chan os.Signal, 16)
	outer := launch
	launch.Signals = signals
	launch.Started = func() {
		go t.relay(running, outer.Signals, signals, func() {
			close(expired)
			time.AfterFunc(gracePeriod, kill)
		})
		if outer.Started != nil {
			outer.Started()
		}
	}
	code, err := t.Prepared.Run(running, launch)
	select {
	case <-expired:
		if err != nil && !errors.Is(err, context.Canceled) {
			return code, err
		}
		if launch.Stderr != nil {
			fmt.Fprintf(launch.Stderr, "imgtool: the command ran out of time and was stopped (--timeout %s)\n", t.timeout)
		}
		return exitTimeout, nil
	default:
		return code, err
	}
}

// relay passes signals on until ctx ends. At the timeout it calls expire, and adds SIGTERM.
func (t timed) relay(ctx context.Context, from <-chan os.Signal, to chan<- os.Signal, expire func()) {
	deadline := time.After(t.timeout)
	for {
		var next os.Signal
		select {
		case <-ctx.Done():
			return
		case next = <-from:
		case <-deadline:
			expire()
			next = syscall.SIGTERM
		}
		if next == nil {
			from = nil // it was closed
			continue
		}
		select {
		case to <- next:
		default: // an engine that takes no signals must not hold up the timeout
		}
	}
}
