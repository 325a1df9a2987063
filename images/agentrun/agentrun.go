// Package agentrun runs a verified image so that its one way out is a keeper: the container gets no
// network, no capabilities and no credential, and nothing that it could use to change the rules.
//
//	plan, err := agentrun.NewPlan(agentrun.Options{Policy: "policy.yaml", Command: command})
//	baked, err := agentrun.Verified(img, verifyIt)
//	code, err := plan.Run(ctx, eng, img, baked)
package agentrun

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policy"
)

// exitKilled is the exit code of a command that outlasted its grace period.
const exitKilled = 128 + 9

// Options is a run as the user asks for it. Every field may be empty.
type Options struct {
	// Image is the image's name in the audit log.
	Image string
	// Policy and Audit are files. Workspace is a folder that the command may change.
	Policy, Audit, Workspace string
	// Env holds NAME=VALUE, or NAME for this process's value.
	Env []string
	// Mounts holds SOURCE[:TARGET][:ro|rw], or Docker's type=bind,source=…,target=….
	Mounts []string
	// WorkDir, if relative, starts at the workspace.
	WorkDir string
	Command []string
	// Limits bounds the container. Timeout, unless zero, stops the command, with the exit code 124.
	Limits  engine.Limits
	Timeout time.Duration

	// The keeper writes to Stderr too, at any time.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Plan is a checked run: its mounts and variables expose neither a credential nor the policy.
type Plan struct {
	options Options
	policy  *runPolicy
	env     []string
	shares  shares
}

// NewPlan reads the policy and checks the options. It needs no image, so a mistake shows at once.
func NewPlan(options Options) (*Plan, error) {
	if options.Stderr == nil {
		options.Stderr = io.Discard
	}
	p := &Plan{options: options}
	var err error
	if p.policy, err = loadPolicy(options.Policy); err != nil {
		return nil, err
	}
	if p.shares, err = parseShares(options.Workspace, options.Mounts); err != nil {
		return nil, err
	}
	if err := p.shares.keepOut(privateFiles(options, p.policy.File)); err != nil {
		return nil, err
	}
	if p.env, err = parseEnv(options.Env); err != nil {
		return nil, err
	}
	return p, p.refuseCredentialCopies()
}

// Run runs the command in a verified image and returns its exit code. baked is the image's policy.
// Once the container starts, this process's signals go to it, and cancelling ctx has no effect.
func (p *Plan) Run(ctx context.Context, eng engine.Engine, img v1.Image, baked policy.Policy) (code int, err error) {
	digest, err := img.Digest()
	if err != nil {
		return 0, err
	}
	config, err := img.ConfigFile()
	if err != nil {
		return 0, err
	}
	file, policyWarnings, err := p.policy.over(baked)
	if err != nil {
		return 0, err
	}
	gateWarnings, err := checkGate(ctx, config, file, baked)
	if err != nil {
		return 0, err
	}
	launch, err := p.launch(config, file.Policy)
	if err != nil {
		return 0, err
	}
	prepared, err := eng.Prepare(ctx, img)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, prepared.Close()) }()

	unmount, err := mountPolicy(&launch, file.Policy, baked)
	if err != nil {
		return 0, err
	}
	defer unmount()
	removeMountPoints, err := makeMountPoints(launch.Mounts)
	defer removeMountPoints()
	if err != nil {
		return 0, err
	}
	for _, warning := range slices.Concat(gateWarnings, policyWarnings, p.shares.warnings()) {
		fmt.Fprintln(p.options.Stderr, "imgtool: warning:", oneline.Text(warning))
	}
	running, signals, stop := forwardSignals(ctx)
	defer stop()
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	launch.Signals = signals
	code, err = WithKeeper(running, timed{prepared, p.options.Timeout}, launch, Keeper{
		Config: keeper.Config{Policy: file, Audit: p.options.Audit, Notices: notices(p.options.Stderr, launch.TTY)},
		Launch: keeper.Launch{Image: p.options.Image, Digest: digest.String(), Command: p.options.Command},
	})
	if running.Err() != nil && errors.Is(err, context.Canceled) {
		return exitKilled, nil
	}
	return code, err
}

func (p *Plan) launch(config *v1.ConfigFile, rules policy.Policy) (launch engine.Launch, err error) {
	launch = engine.Launch{
		Command: p.options.Command, Env: p.env, Limits: p.options.Limits,
		Stdin: p.options.Stdin, Stdout: p.options.Stdout, Stderr: p.options.Stderr,
		TTY: isTerminal(p.options.Stdin) && isTerminal(p.options.Stdout) && isTerminal(p.options.Stderr),
	}
	if p.policy.NamesUser {
		launch.User = rules.Launch.User
	}
	workspaces := policy.Default().Git.Workspaces[0]
	if len(rules.Git.Workspaces) > 0 {
		workspaces = rules.Git.Workspaces[0]
	}
	start := cmp.Or(config.Config.WorkingDir, workspaces)
	if p.shares.workspace != "" {
		start = filepath.Join(workspaces, filepath.Base(p.shares.workspace))
	}
	launch.WorkDir = resolveIn(start, p.options.WorkDir)
	launch.Mounts, err = p.shares.layOut(start)
	return launch, err
}

// mountPolicy gives the shim and the entrypoint the run's rules where they differ from the image's,
// so that the shim and the keeper never disagree.
func mountPolicy(launch *engine.Launch, rules, baked policy.Policy) (remove func(), err error) {
	// The keeper applies the egress rules and the engine sets the user, so neither needs a mount.
	rules.Egress, rules.Launch.User = baked.Egress, baked.Launch.User
	if bytes.Equal(rules.Encode(), baked.Encode()) {
		return func() {}, nil
	}
	folder, err := os.MkdirTemp("", scratchPrefix)
	if err != nil {
		return nil, err
	}
	remove = func() { _ = os.RemoveAll(folder) }
	if err := mountText(launch, folder, gate.PolicyFile, rules.Encode()); err != nil {
		remove()
		return nil, err
	}
	return remove, nil
}

// resolveIn returns a path in the container, taking a relative one from the folder.
func resolveIn(folder, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(folder, name)
}
