// Package agentrun runs a verified image so that its one way out is a keeper: the container gets no
// network, no capabilities and no credential, and nothing that it could use to change the rules.
//
//	plan, err := agentrun.NewPlan(agentrun.Options{Policy: "policy.yaml", Command: command})
//	baked, err := agentrun.Verified(img, verifyIt)
//	code, err := plan.Run(ctx, eng, img, baked)
package agentrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/agentrun/internal/clone"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/checkout"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/internal/userpolicy"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// Options is a run as the user asks for it. Every field may be empty.
type Options struct {
	// Image is the image's name in the audit log.
	Image string
	// SignedBy is the key whose signature run.Agent requires of the image.
	SignedBy *signing.PublicKey
	// Policy and Audit are files, and Workspace is a folder that the command may change. The default
	// policy is the one that imgtool init has written for the checkout, if there is one.
	Policy, Audit, Workspace string
	// Clone, in place of Workspace, is a checkout of which the command gets a clone, or a kept clone.
	Clone string
	// Agent is a built-in agent, in place of the one that the policy names.
	Agent string
	// Publish holds [HOST_PORT:]PORT.
	Publish []string
	// Entrypoint, unless nil, replaces the image's own entrypoint and command, but not the gate's.
	Entrypoint []string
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

	// Named is set by imgtool for a named run.
	Named *named.Run
}

// Plan is a checked run: its mounts and variables expose neither a credential nor the policy.
type Plan struct {
	options Options
	policy  *runPolicy
	env     []string
	shares  shares
	ports   []port
	// clone is nil without Options.Clone. checkouts are then the repositories that it is made from.
	clone     *clone.Clone
	checkouts []policyfile.Repository
	// identity returns the operator's git name and email.
	identity func() (name, email string)
}

// NewPlan reads the policy and checks the options. It needs no image, so a mistake shows at once.
func NewPlan(options Options) (p *Plan, err error) {
	if options.Stderr == nil {
		options.Stderr = io.Discard
	}
	p = &Plan{options: options}
	folder := cmp.Or(options.Workspace, ".")
	if options.Clone != "" {
		if options.Workspace != "" {
			return nil, errors.New("--clone and --workspace both give the agent its folder; choose one")
		}
		if p.clone, err = clone.Open(options.Clone); err != nil {
			return nil, fmt.Errorf("--clone: %w", err)
		}
		folder = p.clone.Top
	}
	p.identity = sync.OnceValues(func() (string, string) { return checkout.Identity(context.Background(), folder) })
	go p.identity()
	if err := p.readPolicy(folder); err != nil {
		return nil, err
	}
	if p.clone != nil {
		if p.checkouts, err = p.clone.Inspect(context.Background(), p.policy.Repositories); err != nil {
			return nil, fmt.Errorf("--clone: %w", err)
		}
	}
	if p.shares, err = parseShares(options.Workspace, options.Mounts); err != nil {
		return nil, err
	}
	if err := p.shares.keepOut(p.privateFiles()); err != nil {
		return nil, err
	}
	if p.env, err = parseEnv(options.Env); err != nil {
		return nil, err
	}
	if p.ports, err = parsePorts(options.Publish); err != nil {
		return nil, err
	}
	return p, cmp.Or(p.refuseCredentialCopies(p.exposedTexts), p.needVariables())
}

// readPolicy reads the policy that the options name, or else that of the folder's checkout.
func (p *Plan) readPolicy(folder string) (err error) {
	if p.options.Policy == "" {
		if p.options.Policy, err = userpolicy.Find(folder); err != nil {
			return err
		}
		if p.options.Policy != "" {
			p.say("using the checkout's policy, %s", p.options.Policy)
		}
	}
	if p.policy, err = loadPolicy(p.options.Policy); err != nil {
		return err
	}
	return p.policy.UseAgent(p.options.Agent)
}

// PolicyFile returns the path of the run's policy, or "" if it has only the image's.
func (p *Plan) PolicyFile() string { return p.options.Policy }

// Run runs the command in a verified image and returns its exit code. baked is the image's policy.
// Once the container starts, this process's signals go to it, and cancelling ctx has no effect.
func (p *Plan) Run(ctx context.Context, eng engine.Engine, img v1.Image, baked policy.Policy) (code int, err error) {
	s := &session{Plan: p, name: runName(p.options.Named, eng), image: img, baked: baked}
	if err := s.describe(ctx); err != nil {
		return 0, err
	}
	if s.prepared, err = eng.Prepare(ctx, img); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, s.prepared.Close()) }()

	// From here on, not even a closed pipe may end this process before it has cleaned up.
	running, stop := ctx, func() {}
	if p.options.Named == nil {
		running, s.launch.Signals, stop = forwardSignals(ctx)
	} else {
		s.launch.Signals = p.options.Named.Signals
	}
	defer stop()
	defer s.undo.run()
	if err := cmp.Or(s.setUp(ctx), ctx.Err()); err != nil {
		return 0, err
	}
	return s.run(running)
}

func (p *Plan) say(format string, args ...any) {
	fmt.Fprintln(p.options.Stderr, "imgtool:", oneline.Text(fmt.Sprintf(format, args...)))
}

func (p *Plan) warn(text string) { p.say("warning: %s", text) }
