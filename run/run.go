// Package run runs an agent: it opens the image, verifies it, starts the keeper, and starts the
// container, in that order.
//
//	code, err := run.Agent(ctx, "", agentrun.Options{Image: "out/sandbox", Policy: "policy.yaml"})
//
// A named run outlives the process that started it. See Connect.
package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/agentrun"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify"
)

// Agent runs options.Command in options.Image and returns the command's exit code. An empty
// engineName means the first engine that works. If the image doesn't pass verification, nothing is
// run and the error is a *verify.Rejection.
func Agent(ctx context.Context, engineName string, options agentrun.Options) (code int, err error) {
	plan, isBuiltIn, err := newPlan(options)
	if err != nil {
		return 0, err
	}
	err = withImage(ctx, engineName, options, isBuiltIn, func(eng engine.Engine, img v1.Image, baked policy.Policy) error {
		code, err = plan.Run(ctx, eng, img, baked)
		return err
	})
	return code, err
}

func newPlan(options agentrun.Options) (plan *agentrun.Plan, isBuiltIn bool, err error) {
	agent, isBuiltIn := builtIn(options.Image)
	if isBuiltIn && options.SignedBy != nil {
		return nil, true, fmt.Errorf("the built-in image %[1]s is built on this machine and has no signature; "+
			"leave out --signed-by, or run what imgtool build %[1]s --key FILE saves", options.Image)
	}
	options.Agent = cmp.Or(options.Agent, agent)
	plan, err = agentrun.NewPlan(options)
	return plan, isBuiltIn, err
}

// withImage builds or opens an image, and calls use once it has passed verification.
func withImage(
	ctx context.Context, engineName string, options agentrun.Options, isBuiltIn bool,
	use func(engine.Engine, v1.Image, policy.Policy) error,
) error {
	image, progress := options.Image, options.Stderr
	eng, err := engine.Open(ctx, engineName)
	if err != nil {
		return err
	}
	location := image
	if isBuiltIn {
		if location, err = builtInImage(ctx, image, progress); err != nil {
			return err
		}
	}
	how := verify.Options{Engine: eng.Name(), Progress: progress}
	source, err := store.Open(ctx, location, store.Options{Platform: "linux/" + runtime.GOARCH, Progress: progress})
	if errors.Is(err, store.ErrCorrupt) {
		_, err = check(ctx, verify.Subject{Name: image, Corrupt: err}, how) // always a rejection
	}
	if _, rejected := errors.AsType[*verify.Rejection](err); err != nil && !rejected && !isBuiltIn {
		return fmt.Errorf("%w%s", err, builtInHint(image))
	} else if err != nil {
		return err
	}
	defer source.Close()
	baked, err := verified(ctx, image, source.Images[0], options, how)
	if err != nil {
		return err
	}
	return use(eng, source.Images[0], baked)
}

// verified returns an image's policy once the image has passed verification.
func verified(ctx context.Context, image string, img v1.Image, options agentrun.Options, how verify.Options) (policy.Policy, error) {
	// This comes before anything of the image is launched, and is never cached: a signature can be withdrawn.
	if options.SignedBy != nil {
		if err := verify.Signature(image, img, options.SignedBy); err != nil {
			return policy.Policy{}, err
		}
	}
	remembered := img
	if how.Static {
		remembered = staticPass{img}
	}
	return agentrun.Verified(remembered, func() (policy.Policy, error) {
		return check(ctx, verify.Subject{Name: image, Images: []v1.Image{img}}, how)
	})
}

// staticPass is an image under another digest, so that the cache never takes its pass for a full one.
type staticPass struct{ v1.Image }

func (s staticPass) Digest() (v1.Hash, error) {
	digest, err := s.Image.Digest()
	digest.Hex += "-static"
	return digest, err
}

func check(ctx context.Context, subject verify.Subject, how verify.Options) (policy.Policy, error) {
	how.Reader = verify.NewReader()
	how.Reader.Notes = cache.Listings
	report, err := verify.Images(ctx, []verify.Subject{subject}, how)
	if err == nil {
		err = report.Err()
	}
	if err != nil {
		return policy.Policy{}, err
	}
	return *report.Images[0].Policy, nil
}
