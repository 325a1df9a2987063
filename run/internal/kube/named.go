package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/internal/control"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/terminal"
)

// A Service's name has at most 63 characters.
var nameForm = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,46}[a-z0-9])?$`)

// CheckName refuses a name that the run's objects can't have.
func CheckName(name string) error {
	if !nameForm.MatchString(name) {
		return fmt.Errorf("%q is no name for a run on Kubernetes; use up to 48 lower-case letters, digits and inner dashes", name)
	}
	return nil
}

// namedRun is a named run as the cluster has just reported it.
type namedRun struct {
	run
	status api.Status
	// failure is why the run has ended with no exit code.
	failure error
}

// Runs are the named runs of a cluster.
type Runs struct {
	Cluster
	// Warn is told of audit records that are lost.
	Warn func(error)
}

var errRemoved = errors.New("has been removed from the cluster")

// open finds a named run, and bookmarks it. It closes the books on earlier runs of that name.
func (c Runs) open(ctx context.Context, name string) (*namedRun, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	// These come first, or the bookmark of a run that starts meanwhile would look stale.
	marks, _ := bookmarks() // one that is unreadable fails below
	found, err := c.list(ctx, runLabel+"="+name)
	if err != nil {
		return nil, err
	}
	mark := bookmark{Cluster: c.Cluster, Name: name}
	missing := fmt.Errorf("the cluster has no run %q; imgtool ps -a --engine kubernetes lists its runs", name)
	for _, b := range marks {
		if len(found) > 0 && b.UID == found[0].uid {
			mark = b
		} else if b.Cluster == c.Cluster && b.Name == name {
			missing = fmt.Errorf("the run %q %w", name, errRemoved)
			if err := c.close(b); err != nil {
				return nil, err
			}
		}
	}
	if len(found) == 0 {
		return nil, missing
	}
	n := found[0]
	mark.UID = n.uid
	n.log, err = c.logOf(mark)
	return n, err
}

// logOf goes on without the file of --audit if that can't be had, so that the run can still be ended.
func (c Runs) logOf(mark bookmark) (*log, error) {
	l, err := openLog(mark.Name, mark.Audit, true, nil)
	if err != nil && mark.Audit != "" {
		c.Warn(fmt.Errorf("%w; the records of %s go only to the named runs' log", err, mark.Name))
		l, err = openLog(mark.Name, "", true, nil)
	}
	if err != nil {
		return nil, err
	}
	return l, l.bookmark(mark)
}

// close drops the bookmark of a run that somebody else has removed.
func (c Runs) close(mark bookmark) error {
	l, err := c.logOf(mark)
	if err != nil {
		return err
	}
	if !mark.Ended {
		c.giveUp(l, errors.New("it was removed elsewhere, before its last audit records came here"))
	}
	return l.forget()
}

// giveUp records a run's end without its last records.
func (c Runs) giveUp(l *log, why error) {
	c.Warn(fmt.Errorf("%s: %w", l.run, errors.Join(why, l.end(0, why))))
}

// active opens a run whose command can be reached.
func (c Runs) active(ctx context.Context, name string) (*namedRun, error) {
	n, err := c.open(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case n.status.Problem != "":
		return nil, fmt.Errorf("the run %q can't be reached: %s", name, n.status.Problem)
	case n.status.State != api.Running:
		return nil, fmt.Errorf("the run %q is not running; it is %s", name, n.status.State)
	}
	return n, nil
}

// Attach connects a session to a run's command.
func (c Runs) Attach(ctx context.Context, name string, session terminal.Session) (terminal.Result, error) {
	n, err := c.active(ctx, name)
	if err != nil {
		return terminal.Result{}, err
	}
	result, err := n.attend(context.WithoutCancel(ctx), session, stream.Command{})
	if err == nil && !result.Detached {
		err = n.log.end(result.Code, nil)
	}
	return result, err
}

// Exec has the entrypoint run one more command.
func (c Runs) Exec(ctx context.Context, name string, command stream.Command, session terminal.Session) (terminal.Result, error) {
	n, err := c.active(ctx, name)
	if err != nil {
		return terminal.Result{}, err
	}
	return n.converse(context.WithoutCancel(ctx), session, command)
}

// Logs writes the last lines of a run's output, or all if lines is negative, and brings its records back.
func (c Runs) Logs(ctx context.Context, name string, lines int, follow bool, out io.Writer) error {
	n, err := c.open(ctx, name)
	if err != nil {
		return err
	}
	agent := n.pods.Load().agent.Metadata.Name
	if agent == "" {
		return fmt.Errorf("the run %q has no pod, and so no output", name)
	}
	cmd := c.command(ctx, "logs", agent, "-c", agentRole, "--tail="+strconv.Itoa(max(lines, -1)), "--follow="+strconv.FormatBool(follow))
	var stderr strings.Builder
	cmd.Stdout, cmd.Stderr = out, &stderr
	// A signal has ended kubectl if the reader has gone, as head does.
	if err := cmd.Run(); ctx.Err() != nil || cmd.ProcessState != nil && !cmd.ProcessState.Exited() {
		return nil
	} else if err != nil {
		return explain(err, stderr.String())
	}
	c.collectOrWarn(ctx, n)
	return nil
}

func (c Runs) collectOrWarn(ctx context.Context, n *namedRun) {
	if err := n.collect(ctx); err != nil {
		c.Warn(fmt.Errorf("%s: %w", n.name, err))
	}
}

// Stop gives a run's command SIGTERM, kills it after the timeout, and returns once it has ended.
func (c Runs) Stop(ctx context.Context, name string, timeout time.Duration) error {
	n, err := c.open(ctx, name)
	if err == nil && n.status.State != api.Exited {
		err = n.stop(ctx, timeout)
	}
	if err == nil {
		c.collectOrWarn(ctx, n)
	}
	return err
}

func (n *namedRun) stop(ctx context.Context, timeout time.Duration) error {
	if n.status.State != api.Running || n.status.Problem != "" {
		return fmt.Errorf("the run %q can't be reached; imgtool rm --force ends it", n.name)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout+endTimeout, errors.New("the command does not end; imgtool rm --force ends it"))
	defer cancel()
	conn, err := n.connect(ctx, n.name, control.Request{Command: &stream.Command{}})
	if err != nil {
		return err
	}
	client := &stream.Conn{ReadWriteCloser: conn}
	for f, err := stream.Read(conn); err == nil && f.Kind != stream.Exit; f, err = stream.Read(conn) {
		if f.Kind == stream.Started {
			_ = client.Send(stream.Value(stream.Signal, syscall.SIGTERM))
			time.AfterFunc(timeout, func() { _ = client.Send(stream.Value(stream.Signal, syscall.SIGKILL)) })
		}
	}
	_ = conn.Close()
	go func() { _ = n.watch(ctx, n.name, &n.pods) }()
	if err := n.awaitEnd(ctx); err != nil {
		return err
	}
	n.describe(n.pods.Load())
	return nil
}

// Remove brings a run's records back and deletes it. Without force it refuses a run that has not ended, or
// whose records can't be had.
func (c Runs) Remove(ctx context.Context, name string, force bool) error {
	n, err := c.open(ctx, name)
	if errors.Is(err, errRemoved) {
		return nil
	} else if err != nil {
		return err
	}
	if n.status.State != api.Exited {
		if !force {
			return fmt.Errorf("the run %q is %s; stop it first, or pass --force", name, n.status.State)
		}
		// The keeper may write records until the agent has gone.
		if err := n.removeAgent(ctx); err != nil {
			return err
		}
		n.failure = errors.New("removed while it was " + n.status.State)
	}
	if err := n.collect(ctx); err != nil && !force {
		return fmt.Errorf("the run %q is kept: %w; --force removes it without them", name, err)
	} else if err != nil {
		c.giveUp(n.log, err)
	}
	return n.remove(ctx, true)
}

// collect brings back the keeper's new records, and records the run's end if it has come.
func (n *namedRun) collect(ctx context.Context) error {
	if all := n.pods.Load(); !all.keeper.isRunning() && !n.log.mark.Ended {
		return fmt.Errorf("its last audit records are lost, since %w", cmp.Or(all.failure(), errNoKeeper))
	} else if all.keeper.isRunning() {
		if err := n.followRecords(ctx, false, func(error) {})(); err != nil {
			return err
		}
	}
	switch {
	case n.status.ExitCode != nil:
		return n.log.end(*n.status.ExitCode, nil)
	case n.failure != nil:
		return n.log.end(0, n.failure)
	}
	return nil
}

// Find returns the cluster that this machine's bookmarks name for a run, or nil.
func Find(name string) (*Cluster, error) {
	marks, _ := bookmarks() // ps reports those that are unreadable
	marks = slices.DeleteFunc(marks, func(b bookmark) bool { return b.Name != name })
	switch {
	case len(marks) == 0:
		return nil, nil
	case slices.ContainsFunc(marks, func(b bookmark) bool { return b.Cluster != marks[0].Cluster }):
		return nil, fmt.Errorf("several clusters or namespaces have a run %q; pass --engine kubernetes for the current one", name)
	}
	return &marks[0].Cluster, nil
}
