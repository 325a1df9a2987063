package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"unicode/utf8"

	"github.com/imgtool/imgtool/images/agentrun"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/state"
	"github.com/imgtool/imgtool/run/internal/supervisor"
	"github.com/imgtool/imgtool/run/internal/terminal"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/verify"
)

// Create starts a named run, and returns as Attach does. A run whose command has not started leaves
// nothing behind. The streams are those of the console, not of the options.
func (d *Daemon) Create(ctx context.Context, name, engineName string, o agentrun.Options, console Console) (int, error) {
	dir, err := syscall.Getwd() // has no links, so .. can be joined to it
	if err != nil {
		return 0, err
	}
	r := api.Run{Spec: api.Spec{
		Dir: dir, Image: o.Image, Engine: engineName, Policy: o.Policy, Audit: o.Audit, Workspace: o.Workspace, Clone: o.Clone,
		Agent: o.Agent, WorkDir: o.WorkDir, Publish: o.Publish, Env: o.Env, Mounts: o.Mounts, Entrypoint: o.Entrypoint,
		Command: o.Command, Limits: o.Limits, Timeout: o.Timeout, Terminal: console.wantsTerminal(), Interactive: console.Interactive,
		SignedBy: o.SignedBy,
	}}
	r.Name = name
	if _, _, err := d.find(ctx, name); err == nil {
		return 0, api.NameTaken(name)
	}
	result, admitted, err := d.launch(ctx, r, nil, console)
	if admitted && !result.Started && !result.Detached {
		err = errors.Join(err, d.Remove(context.WithoutCancel(ctx), name, true))
	}
	return result.Code, err
}

// Start starts a run again, with its home and its workspace, and returns as Attach does. A command, if
// given, replaces the run's own for this start. It changes to the folder in which the run was made.
func (d *Daemon) Start(ctx context.Context, name string, command []string, console Console) (int, error) {
	r, folder, err := d.find(ctx, name)
	switch {
	case err != nil:
		return 0, err
	case r.State != api.Exited && len(command) > 0:
		return 0, fmt.Errorf("the run %q is %s; for one more command, use imgtool exec", name, r.State)
	case r.State != api.Exited && console.Detach:
		return 0, nil
	case r.State != api.Exited:
		return d.Attach(ctx, name, console)
	}
	if _, err := os.Stat(r.Spec.Clone); err != nil && r.Spec.Clone != "" {
		return 0, fmt.Errorf("the run's checkout, %q, is gone; put a clone or a worktree of that repository there", r.Spec.Clone)
	}
	if err := enterFolderOf(r, folder); err != nil {
		return 0, err
	}
	result, _, err := d.launch(ctx, r, command, console)
	return result.Code, err
}

// enterFolderOf changes to where the run's relative paths start. If that is gone, it takes the run's own folder,
// where they lead to nothing that can be shared.
func enterFolderOf(r api.Run, own state.Folder) error {
	if r.Spec.Dir == "" {
		return errors.New(r.Problem)
	}
	if err := os.Chdir(r.Spec.Dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Chdir(string(own))
}

func (d *Daemon) launch(ctx context.Context, r api.Run, command []string, console Console) (result terminal.Result, admitted bool, err error) {
	session, err := console.session()
	if err != nil {
		return result, false, err
	}
	if r.Spec, err = settle(ctx, r.Spec, console.Stderr); err != nil {
		return result, false, err
	}
	folder, err := state.Run(r.Name)
	if err != nil {
		return result, false, err
	}
	lock, err := folder.Lock()
	if errors.Is(err, state.ErrLocked) {
		return result, false, fmt.Errorf("another command is starting or removing the run %q", r.Name)
	} else if err != nil {
		return result, false, err
	}
	defer lock.Close()
	if err := d.call(ctx, "PUT", r.Name, "", r, &r); err != nil {
		_ = os.Remove(string(folder)) // only if it is new, and so empty
		return result, false, err
	}

	launch := api.Launch{Spec: r.Spec, Answers: r.Answers, Size: terminal.Size(console.Stdout)}
	launch.Spec.Terminal = r.Spec.Terminal || !console.Detach && console.wantsTerminal()
	launch.Spec.Interactive = r.Spec.Interactive || !console.Detach && console.Stdin != nil
	if len(command) > 0 {
		launch.Spec.Command = command
	}
	conn, err := supervisor.Start(r.Name, folder, lock, launch)
	if err != nil {
		return result, true, fmt.Errorf("starting the run's supervisor: %w", err)
	}
	_ = lock.Close()
	session.EndsInput = true
	result, err = session.Run(conn)
	if result.Detached {
		console.noteDetached(r.Name)
	}
	return result, true, err
}

// settle checks a spec, so that none with a credential in it is stored, and fixes its engine and its policy.
func settle(ctx context.Context, spec api.Spec, notices io.Writer) (api.Spec, error) {
	if err := needText(spec); err != nil {
		return spec, err
	}
	if info, err := os.Stat(spec.Policy); err == nil && !info.Mode().IsRegular() {
		return spec, errors.New("a named run reads its policy again and again, so --policy must be a regular file")
	}
	options := optionsOf(spec)
	options.Stderr = notices
	plan, _, err := newPlan(options)
	if err != nil {
		return spec, err
	}
	spec.Policy = plan.PolicyFile()
	for _, path := range []*string{&spec.Policy, &spec.Audit, &spec.Workspace, &spec.Clone} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(spec.Dir, *path)
		}
	}
	if spec.Engine == "" {
		eng, err := engine.Open(ctx, "")
		if err != nil {
			return spec, err
		}
		spec.Engine = eng.Name()
	}
	return spec, nil
}

// needText refuses what JSON would change on the way to the supervisor.
func needText(value any) error {
	if !utf8.ValidString(fmt.Sprint(value)) {
		return errors.New("a named run, or one on Kubernetes, takes only UTF-8 in its paths, variables and commands")
	}
	return nil
}

func optionsOf(s api.Spec) agentrun.Options {
	return agentrun.Options{
		Image: s.Image, Policy: s.Policy, Audit: s.Audit, Workspace: s.Workspace, Clone: s.Clone, Agent: s.Agent, WorkDir: s.WorkDir,
		Publish: s.Publish, Env: s.Env, Mounts: s.Mounts, Entrypoint: s.Entrypoint, Command: s.Command, Limits: s.Limits, Timeout: s.Timeout,
		SignedBy: s.SignedBy,
	}
}

// supervised is Agent in a supervisor, with the messages and the exit codes of imgtool run.
func supervised(ctx context.Context, spec api.Spec, run *named.Run, stdio *stream.Stdio) int {
	options := optionsOf(spec)
	options.Named, options.Stdin, options.Stdout, options.Stderr = run, stdio.In, stdio.Out, stdio.Err
	code, err := Agent(ctx, spec.Engine, options)
	if err == nil {
		return code
	}
	code, message := 2, oneline.Text(err.Error())
	if rejection, rejected := errors.AsType[*verify.Rejection](err); rejected {
		_ = rejection.Report.Write(stdio.Err, "text")
		if message = "the image did not pass verification, so nothing was run"; rejection.Report.Status == verify.Fail {
			code = 1
		}
	} else if ctx.Err() != nil {
		message = "interrupted"
	}
	fmt.Fprintln(stdio.Err, "imgtool:", message)
	return code
}
