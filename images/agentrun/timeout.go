package agentrun

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/images/engine"
)

const (
	// exitTimeout is the exit code of a command that ran out of time, as timeout(1) has it.
	exitTimeout = 124
	// exitKilled is that of a command that outlasted its grace period.
	exitKilled = 128 + 9
)

// timed is an image whose launches get SIGTERM after a timeout, and are killed one grace period
// later. A timeout of zero means none. A launch whose context ends counts as killed, not as failed.
type timed struct {
	engine.Prepared
	timeout time.Duration
}

func (t timed) Run(ctx context.Context, launch engine.Launch) (int, error) {
	run := t.Prepared.Run
	if t.timeout > 0 {
		run = t.runTimed
	}
	code, err := run(ctx, launch)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return exitKilled, nil
	}
	return code, err
}

func (t timed) runTimed(ctx context.Context, launch engine.Launch) (int, error) {
	running, kill := context.WithCancel(ctx)
	outer, signals := launch, make(chan os.Signal)
	var timer sync.WaitGroup
	var expired bool
	launch.Signals = signals
	launch.Started = func() {
		go passSignals(running, outer.Signals, signals)
		timer.Go(func() { expired = t.stopLater(running, signals, kill) })
		if outer.Started != nil {
			outer.Started()
		}
	}
	code, err := t.Prepared.Run(running, launch)
	kill()
	timer.Wait()
	if !expired || err != nil && !errors.Is(err, context.Canceled) {
		return code, err
	}
	if launch.Stderr != nil {
		fmt.Fprintf(launch.Stderr, "imgtool: the command ran out of time and was stopped (--timeout %s)\n", t.timeout)
	}
	return exitTimeout, nil
}

// stopLater stops the command at the timeout, and reports whether it had to. An engine that is only
// removing the container takes no more signals.
func (t timed) stopLater(running context.Context, signals chan<- os.Signal, kill func()) bool {
	select {
	case <-running.Done():
		return false
	case <-time.After(t.timeout):
	}
	select {
	case <-running.Done():
		return false
	case signals <- syscall.SIGTERM:
		time.AfterFunc(gracePeriod, kill)
		return true
	}
}

func passSignals(running context.Context, from <-chan os.Signal, to chan<- os.Signal) {
	for running.Err() == nil {
		select {
		case <-running.Done():
		case next, open := <-from:
			if !open {
				return
			}
			select {
			case <-running.Done():
			case to <- next:
			}
		}
	}
}
