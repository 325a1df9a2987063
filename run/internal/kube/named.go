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

// open finds a named run, and bookmarks it. If the cluster has none, it drops the bookmarks of that name.
func (c Cluster) open(ctx context.Context, name string) (*namedRun, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	found, err := c.list(ctx, runLabel+"="+name)
	if err != nil {
		return nil, err
	}
	mark := bookmark{Cluster: c, Name: name}
	marks, _ := bookmarks() // one that is unreadable fails below
	for _, b := range marks {
		if len(found) > 0 && b.UID == found[0].uid {
			mark = b
		} else if b.Cluster == c && b.Name == name {
			_ = (&log{mark: b}).forget()
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("the cluster has no run %q; imgtool ps -a --engine kubernetes lists its runs", name)
	}
	n := found[0]
	if n.log, err = openLog(name, mark.Audit, true, nil); err != nil {
		return nil, err
	}
	if n.log.mark = mark; mark.UID == "" {
		mark.UID = n.uid
		err = n.log.bookmark(mark)
	}
	return n, err
}

// active opens a run whose command can be reached.
func (c Cluster) active(ctx context.Context, name string) (*namedRun, error) {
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
func (c Cluster) Attach(ctx context.Context, name string, session terminal.Session) (terminal.Result, error) {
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
func (c Cluster) Exec(ctx context.Context, name string, command stream.Command, session terminal.Session) (terminal.Result, error) {
	n, err := c.active(ctx, name)
	if err != nil {
		return terminal.Result{}, err
	}
	return n.converse(context.WithoutCancel(ctx), session, command)
}

// Logs writes the last lines of a run's output, or all if lines is negative, and brings its records back.
func (c Cluster) Logs(ctx context.Context, name string, lines int, follow bool, out io.Writer) error {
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
	if err := cmd.Run(); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return explain(err, stderr.String())
	}
	if !n.pods.Load().keeper.isRunning() {
		return nil // ps says why
	}
	return n.collect(ctx)
}

// Stop gives a run's command SIGTERM, kills it after the timeout, and returns once it has ended.
func (c Cluster) Stop(ctx context.Context, name string, timeout time.Duration) error {
	n, err := c.open(ctx, name)
	if err != nil || n.status.State == api.Exited {
		return err
	}
	if n.status.State != api.Running || n.status.Problem != "" {
		return fmt.Errorf("the run %q can't be reached; imgtool rm --force ends it", name)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout+endTimeout, errors.New("the command does not end; imgtool rm --force ends it"))
	defer cancel()
	conn, err := c.connect(ctx, name, control.Request{Command: &stream.Command{}})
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
	go func() { _ = c.watch(ctx, name, &n.pods) }()
	if err := n.awaitEnd(ctx); err != nil {
		return err
	}
	n.describe(n.pods.Load())
	return n.collect(ctx)
}

// Remove brings a run's records back and deletes it. Without force it refuses a run that has not ended, or
// whose records can't be had.
func (c Cluster) Remove(ctx context.Context, name string, force bool) error {
	n, err := c.open(ctx, name)
	if err != nil {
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
		_ = n.log.end(0, err) // --force goes on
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
