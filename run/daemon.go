package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/daemon"
	"github.com/imgtool/imgtool/run/internal/state"
	"github.com/imgtool/imgtool/run/internal/supervisor"
)

// The daemon and the supervisors are this executable under another name.
func init() {
	var err error
	switch {
	case len(os.Args) == 1 && os.Args[0] == api.DaemonProgram:
		err = daemon.Main(state.Inherited(1)[0])
	case len(os.Args) == 2 && os.Args[0] == api.SupervisorProgram:
		files := state.Inherited(2)
		err = supervisor.Main(os.Args[1], files[0], files[1], supervised)
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, time.Now().Format(time.RFC3339), err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Daemon is a client of this user's daemon, which owns the named runs.
type Daemon struct{ client *api.Client }

// What the daemon reports. The JSON is that of imgtool ps, requests and daemon status.
type (
	Status       = api.Status
	Request      = api.Request
	DaemonStatus = api.Daemon
)

// ErrNoDaemon means that the daemon is not running.
var ErrNoDaemon = api.ErrDown

// Connect returns the daemon, which it starts if need be. The daemon and each named run are processes of
// the current executable, which this package takes over before main runs.
func Connect(ctx context.Context) (*Daemon, error) {
	client, err := api.Connect(ctx)
	return &Daemon{client}, err
}

// AskDaemon asks a daemon of any version about itself. It starts none.
func AskDaemon(ctx context.Context) (DaemonStatus, error) {
	client, err := api.NewClient()
	if err != nil {
		return DaemonStatus{}, err
	}
	return client.Status(ctx)
}

// StopDaemon ends a daemon of any version, if one is running. The runs go on, but what they can't record
// is refused until the next one starts.
func StopDaemon(ctx context.Context) error {
	client, err := api.NewClient()
	if err != nil {
		return err
	}
	stopping, err := client.Status(ctx)
	if err == nil {
		err = client.Call(ctx, "POST /v1/daemon/stop", nil, nil)
	}
	// Another command may start the next daemon at once.
	for now := stopping; err == nil && now.PID == stopping.PID && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		now, _ = client.Status(ctx)
	}
	if errors.Is(err, ErrNoDaemon) {
		return nil
	}
	return err
}

// List returns the runs, the newest first, and the requests that wait for an answer.
func (d *Daemon) List(ctx context.Context) ([]Status, []Request, error) {
	var all api.Overview
	err := d.client.Call(ctx, "GET /runs", nil, &all)
	return all.Runs, all.Requests, err
}

// Answer allows or denies a HOST:PORT for a run, and with save in its policy file too.
func (d *Daemon) Answer(ctx context.Context, name, target string, allow, save bool) error {
	return d.call(ctx, "POST", name, "/answers", api.Answer{Target: target, Allow: allow, Save: save}, nil)
}

// Stop gives a run's command SIGTERM, kills it after the timeout, and returns once the run has ended.
func (d *Daemon) Stop(ctx context.Context, name string, timeout time.Duration) error {
	if err := d.call(ctx, "POST", name, "/stop", timeout, nil); err != nil {
		return err
	}
	r, _, err := d.find(ctx, name)
	if err == nil && r.ExitCode == nil {
		// A supervisor that was killed with all its children may have left the container.
		engine.RemoveLeftovers(ctx)
	}
	return err
}

func (d *Daemon) call(ctx context.Context, method, name, path string, request, answer any) error {
	if _, err := state.Run(name); err != nil {
		return err
	}
	return d.client.Call(ctx, method+" /runs/"+name+path, request, answer)
}

func (d *Daemon) find(ctx context.Context, name string) (found api.Run, folder state.Folder, err error) {
	err = d.call(ctx, "GET", name, "", nil, &found)
	folder, _ = state.Run(name) // call has checked the name
	return found, folder, err
}
