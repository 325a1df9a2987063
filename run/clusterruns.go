package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/imgtool/imgtool/run/internal/kube"
	"github.com/imgtool/imgtool/run/internal/state"
	"github.com/imgtool/imgtool/shim/oneline"
)

// Cluster is a namespace that holds named runs. Its methods are those of Daemon.
type Cluster struct {
	// Stderr, unless nil, gets a warning when audit records are lost.
	Stderr io.Writer

	kube kube.Runs
}

func newCluster(where kube.Cluster) *Cluster {
	c := &Cluster{}
	c.kube = kube.Runs{Cluster: where, Warn: func(err error) {
		fmt.Fprintln(cmp.Or(c.Stderr, io.Discard), "imgtool: warning:", oneline.Text(err.Error()))
	}}
	return c
}

// Connect returns the cluster that the options name.
func (c ClusterOptions) Connect(ctx context.Context) (*Cluster, error) {
	fixed, err := c.engine().Fixed(ctx)
	return newCluster(fixed), err
}

// FindCluster returns the cluster of a run that this user has started or used on this machine. It returns nil
// for any other name, and for that of a run on this machine's own engines.
func FindCluster(name string) (*Cluster, error) {
	if isLocalRun(name) {
		return nil, nil
	}
	found, err := kube.Find(name)
	if found == nil {
		return nil, err
	}
	return newCluster(*found), nil
}

// ClusterRuns returns the runs that FindCluster finds. The error names the clusters that did not answer.
func ClusterRuns(ctx context.Context) ([]Status, error) { return kube.Bookmarked(ctx) }

func isLocalRun(name string) bool {
	folder, err := state.Run(name)
	if err == nil {
		_, err = os.Stat(folder.Path(state.Record))
	}
	return err == nil
}

// List returns the namespace's named runs, whoever has started them.
func (c *Cluster) List(ctx context.Context) ([]Status, error) { return c.kube.List(ctx) }

// Attach is Daemon.Attach.
func (c *Cluster) Attach(ctx context.Context, name string, console Console) (int, error) {
	session, err := console.session()
	if err != nil {
		return 0, err
	}
	session.Redraw = true
	result, err := c.kube.Attach(ctx, name, session)
	if result.Detached {
		console.noteDetached(name)
	}
	return result.Code, err
}

// Exec is Daemon.Exec. A relative dir starts where the first command did.
func (c *Cluster) Exec(ctx context.Context, name string, argv, env []string, dir string, console Console) (int, error) {
	command, session, err := console.exec(argv, env, dir)
	if err != nil {
		return 0, err
	}
	if len(argv) == 0 {
		return 0, errors.New("no command to run")
	}
	result, err := c.kube.Exec(ctx, name, command, session)
	return result.Code, err
}

// Logs is Daemon.Logs, but a pod's log has both streams in one.
func (c *Cluster) Logs(ctx context.Context, name string, lines int, follow bool, console Console) error {
	return c.kube.Logs(ctx, name, lines, follow, console.Stdout)
}

// Stop is Daemon.Stop.
func (c *Cluster) Stop(ctx context.Context, name string, timeout time.Duration) error {
	return c.kube.Stop(ctx, name, timeout)
}

// Remove brings a run's audit records back, and deletes it. Without force it refuses a run that has not
// ended, or whose records can't be had.
func (c *Cluster) Remove(ctx context.Context, name string, force bool) error {
	return c.kube.Remove(ctx, name, force)
}
