// Package run runs an agent: it opens the image, verifies it, starts the keeper, and starts the
// container, in that order.
//
//	code, err := run.Agent(ctx, "", agentrun.Options{Image: "out/sandbox", Policy: "policy.yaml"})
package run

import (
	"cmp"
	"context"
	"errors"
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
func Agent(ctx context.Context, engineName string, options agentrun.Options) (int, error) {
	agent, isBuiltIn := builtIn(options.Image)
	options.Agent = cmp.Or(options.Agent, agent)
	plan, err := agentrun.NewPlan(options)
	if err != nil {
		return 0, err
	}
	eng, err := engine.Open(ctx, engineName)
	if err != nil {
		return 0, err
	}
	location := options.Image
	if isBuiltIn {
		if location, err = builtInImage(ctx, options.Image, options.Stderr); err != nil {
			return 0, err
		}
	}
	check := func(subject verify.Subject) (policy.Policy, error) {
		reader := verify.NewReader()
		reader.Notes = cache.Listings
		how := verify.Options{Engine: eng.Name(), Progress: options.Stderr, Reader: reader}
		report, err := verify.Images(ctx, []verify.Subject{subject}, how)
		if err == nil {
			err = report.Err()
		}
		if err != nil {
			return policy.Policy{}, err
		}
		return *report.Images[0].Policy, nil
	}

	source, err := store.Open(ctx, location, store.Options{Platform: "linux/" + runtime.GOARCH, Progress: options.Stderr})
	if errors.Is(err, store.ErrCorrupt) {
		_, err = check(verify.Subject{Name: options.Image, Corrupt: err}) // always a rejection
	}
	if err != nil {
		return 0, err
	}
	defer source.Close()
	img := source.Images[0]
	baked, err := agentrun.Verified(img, func() (policy.Policy, error) {
		return check(verify.Subject{Name: options.Image, Images: []v1.Image{img}})
	})
	if err != nil {
		return 0, err
	}
	return plan.Run(ctx, eng, img, baked)
}
