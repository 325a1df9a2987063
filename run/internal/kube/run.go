package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/docker/go-units"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/control"
	"github.com/imgtool/imgtool/internal/live"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/terminal"
)

// endTimeout is how long the cluster may take to report the end of a command.
const endTimeout = time.Minute

var errInterrupted = errors.New("interrupted before the command started")

// run is one run on a cluster.
type run struct {
	Cluster
	// uid is that of its Job, once there is one.
	name, uid      string
	pendingTimeout time.Duration
	// forwards is an address that the keeper reaches on this machine, if any.
	forwards string

	log *log
	// isLaunched is set once the log has the launch.
	isLaunched bool
	pods       live.Value[pods]
}

// launch has start make the run's objects, and attends the command. It removes the run, unless that is
// named and its command has started.
func (r *run) launch(outer context.Context, e *Engine, l engine.Launch, start func(context.Context) error) (code int, err error) {
	ctx, abort := context.WithCancelCause(outer)
	defer abort(nil)
	started := make(chan struct{})
	go func() {
		select {
		case <-l.Signals:
			abort(errInterrupted)
		case <-started:
		case <-ctx.Done():
		}
	}()

	session := e.Console
	session.Stdin, session.Stdout, session.Stderr, session.EndsInput, session.Owns = l.Stdin, l.Stdout, l.Stderr, true, e.Run == ""
	asked := stream.Command{Owner: e.Run == "", NoInput: l.Stdin == nil || session.Detach && !e.Interactive}
	if l.TTY {
		asked.Terminal = new(terminal.Size(l.Stdout))
	}
	var lifting sync.WaitGroup
	session.Started = func() {
		close(started)
		if asked.Owner {
			// From now on the entrypoint ends a run whose owner has gone.
			lifting.Go(func() {
				if err := r.patchJob(context.WithoutCancel(ctx), agentName(r.name), object{"activeDeadlineSeconds": nil}); err != nil {
					abort(err)
				}
			})
		}
		if l.Started != nil {
			l.Started()
		}
	}

	var result terminal.Result
	if err = start(ctx); err == nil {
		result, err = r.attend(ctx, session, asked)
	}
	lifting.Wait()
	if err == nil && !result.Detached {
		r.reportLimits(l, e.Timeout)
	}
	if e.Run != "" && result.Started {
		if result.Detached {
			e.Detached()
		} else if err == nil {
			err = r.log.end(result.Code, nil)
		}
		return result.Code, err
	}
	if outer.Err() != nil && result.Started && l.Signals != nil {
		result.Code, err = exitKilled, nil // it has outlasted its grace period
	}
	if r.isLaunched {
		err = cmp.Or(err, r.log.end(result.Code, err))
	}
	if r.uid != "" {
		if failure := r.remove(context.WithoutCancel(ctx), e.Run != ""); failure != nil {
			fmt.Fprintf(l.Stderr, "imgtool: warning: removing the run: %v; the cluster removes it once its pod has ended\n", failure)
		}
	}
	return result.Code, err
}

// attend attaches to the command and brings the audit records back, until the command ends or the session
// detaches. The exit code is the one that the cluster reports.
func (r *run) attend(ctx context.Context, session terminal.Session, asked stream.Command) (result terminal.Result, err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	go func() {
		if err := r.watch(ctx, r.name, &r.pods); err != nil {
			abort(err)
		}
	}()
	attached, hangUp := context.WithCancel(ctx)
	defer hangUp()
	ended := make(chan error, 1)
	go func() {
		ended <- r.awaitEnd(ctx)
		time.AfterFunc(time.Second, hangUp) // the last output may still be on its way
	}()

	var lost error
	if r.pods.Await(attached, func(all pods) bool { return all.keeper.isRunning() }); attached.Err() == nil {
		finish := r.followRecords(ctx, asked.Owner, abort)
		defer func() { err = cmp.Or(err, finish()) }()
		if result, lost = r.converse(attached, session, asked); result.Detached {
			return result, nil
		}
	}
	if errors.Is(lost, syscall.EPIPE) {
		// The reader has gone, as head does.
		return terminal.Result{Code: 128 + int(syscall.SIGPIPE), Started: true, Detached: true}, nil
	} else if errors.Is(lost, terminal.ErrOutput) {
		return result, lost
	}
	timeout := endTimeout
	if lost != nil {
		// The cause shows in the pods a moment later.
		timeout = 5 * time.Second
	}
	select {
	case err = <-ended:
	case <-time.After(timeout):
		return result, cmp.Or(lost, errors.New("the command has ended, but the cluster does not report its exit code"))
	}
	if err != nil {
		return result, err
	}
	agent := r.pods.Load().agent
	if result.Code = agent.exitCode(); !result.Started && result.Code != exitTimeout {
		// This is the entrypoint's refusal.
		fmt.Fprintln(session.Stderr, agent.container().Terminated.cause)
	} else if lost != nil && result.Code != exitTimeout && result.Code != exitKilled {
		// The command was ended for want of its owner.
		wait, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return result, cmp.Or(r.pods.Await(wait, func(all pods) bool { return all.keeper.failure() != nil }).failure(), lost)
	}
	return result, nil
}

// converse runs a session with the entrypoint. It fails if that ends with no exit code.
func (r *run) converse(ctx context.Context, session terminal.Session, command stream.Command) (terminal.Result, error) {
	if r.forwards != "" {
		if err := r.forward(ctx, r.name, r.forwards); err != nil {
			return terminal.Result{}, err
		}
	}
	conn, err := r.connect(ctx, r.name, control.Request{Command: &command})
	if err != nil {
		return terminal.Result{}, err
	}
	result, err := session.Run(&stream.Conn{ReadWriteCloser: conn})
	if result.Lost {
		err = conn.failure()
	}
	return result, err
}

func (r *run) reportLimits(l engine.Launch, timeout time.Duration) {
	agent := r.pods.Load().agent
	if end := agent.container().Terminated; agent.Status.Reason == "DeadlineExceeded" {
		fmt.Fprintf(l.Stderr, "imgtool: the command ran out of time and was stopped (--timeout %s)\n", timeout)
	} else if end.Reason == "OOMKilled" && end.ExitCode != 0 {
		limit := "no --memory"
		if l.Limits.Memory > 0 {
			limit = "--memory " + units.BytesSize(float64(l.Limits.Memory))
		}
		fmt.Fprintf(l.Stderr, "imgtool: the container ran out of memory, and a process was killed (%s)\n", limit)
	}
}

// remove deletes a run, and with wait returns only once its name is free. The agent's pod goes first, or its
// NetworkPolicy could go while it still runs.
func (r *run) remove(ctx context.Context, wait bool) error {
	err := r.removeAgent(ctx)
	if err == nil {
		_, err = r.call(ctx, nil, "delete", "jobs.batch", agentName(r.name), "--ignore-not-found", "--wait=false")
	}
	if err == nil && wait {
		_, err = r.call(ctx, nil, "delete", "pods", keeperName(r.name), "--ignore-not-found")
	}
	if err != nil {
		return err
	}
	return r.log.forget()
}

// removeAgent returns once nothing runs in the agent's pod.
func (r *run) removeAgent(ctx context.Context) error {
	if r.pods.Load().agent.container().Terminated != nil {
		return nil
	}
	_, err := r.call(ctx, nil, "delete", "pods", "-l", runLabel+"="+r.name+","+roleLabel+"="+agentRole)
	return err
}
