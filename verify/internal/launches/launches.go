// Package launches starts an image as it is, and then once under each mask, to see that its
// entrypoint refuses every broken launch for the right reason and no intact one.
package launches

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/layers/mask"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const (
	// launchTimeout bounds one launch, and allows for a busy machine or emulation.
	launchTimeout = 3 * time.Minute
	maxOutput     = 1 << 20
	hardenRemedy  = "add this imgtool's gate with imgtool harden"
)

// Run returns the results of the unmasked launches and of each mask. An error means that the
// engine can't run the image, which says nothing about its gate.
func Run(ctx context.Context, prepared engine.Prepared, img v1.Image, p policy.Policy) ([]check.Result, error) {
	config, err := img.ConfigFile()
	if err != nil {
		return nil, fmt.Errorf("reading the image's config: %w", err)
	}
	l := launcher{prepared: prepared, realGit: p.Git.Real}
	// What follows the gate's entrypoint is the image's own program, which needn't run our command.
	// Only asItStarts goes through it.
	if entrypoint := config.Config.Entrypoint; len(entrypoint) > 0 && entrypoint[0] == gate.Entrypoint {
		l.entrypoint = entrypoint[:1]
	}
	var target mask.Target
	var reading errgroup.Group
	reading.Go(func() (err error) {
		target, err = targetOf(img, config.Config, p)
		return err
	})
	control, err := l.control(ctx)
	if err := cmp.Or(err, reading.Wait()); err != nil {
		return nil, err
	}
	started := control.Status == check.Pass
	if !started && config.Architecture != runtime.GOARCH {
		// That may be the emulator's fault.
		return nil, fmt.Errorf("this %s image doesn't start on this %s machine: %s", config.Architecture, runtime.GOARCH, control.Reason)
	}
	checks := []func() []check.Result{
		func() []check.Result { return l.asItStarts(ctx, config.Config.Entrypoint) },
		func() []check.Result { return []check.Result{l.pushToMain(ctx, "launch-push-denied", "")} },
	}
	for _, m := range mask.All(target) {
		checks = append(checks, func() []check.Result { return []check.Result{l.masked(ctx, m, started)} })
	}
	return append([]check.Result{control}, inParallel(checks)...), ctx.Err()
}

func inParallel(checks []func() []check.Result) []check.Result {
	results := make([][]check.Result, len(checks))
	var group errgroup.Group
	group.SetLimit(4)
	for i, run := range checks {
		group.Go(func() error {
			results[i] = run()
			return nil
		})
	}
	_ = group.Wait() // no check returns an error
	return slices.Concat(results...)
}

type launcher struct {
	prepared   engine.Prepared
	entrypoint []string
	// joins is set if the entrypoint takes the command as one argument, as sh -c does.
	joins   bool
	realGit string
}

// outcome is how a launch ended.
type outcome struct {
	code           int
	stdout, stderr string
}

func (o outcome) String() string {
	output := strings.TrimSpace(o.stderr + o.stdout)
	if output == "" {
		return fmt.Sprintf("exit code %d and no message", o.code)
	}
	return fmt.Sprintf("exit code %d and %.400q", o.code, output)
}

func (l launcher) run(ctx context.Context, launch engine.Launch, command ...string) (outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, launchTimeout)
	defer cancel()
	if l.joins {
		command = []string{strings.Join(command, " ")}
	}
	var stdout, stderr limitedBuffer
	launch.Entrypoint, launch.Command, launch.Stdout, launch.Stderr = l.entrypoint, command, &stdout, &stderr
	code, err := l.prepared.Run(ctx, launch)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the launch did not end within %v", launchTimeout)
	}
	return outcome{code, stdout.kept.String(), stderr.kept.String()}, err
}

// limitedBuffer keeps the start of a stream, since an image may print without end.
type limitedBuffer struct{ kept bytes.Buffer }

func (h *limitedBuffer) Write(p []byte) (int, error) {
	h.kept.Write(p[:min(len(p), maxOutput-h.kept.Len())])
	return len(p), nil
}

func notLaunched(name string, err error) check.Result {
	return check.NotChecked(name, err.Error(), "try another engine with --engine, or leave the launches out with --static")
}
