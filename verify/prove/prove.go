// Package prove launches an image on this box's engine, has the gate prove itself inside, and
// makes the box's receipt.
package prove

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/agentrun"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/machineid"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/proofs"
	"github.com/imgtool/imgtool/shim/receipt"
)

// Options say where and how to prove an image.
type Options struct {
	Box    string
	Engine engine.Engine
	// Gate, unless nil, is mounted into the image with Policy. A nil Policy is the compiled-in one.
	Gate   v1.Layer
	Policy *policy.Policy
	// Run, unless nil, is the policy file of the runs that the receipt is for. None of its
	// credentials is read, and none of its hosts is contacted. Stderr gets a run's warnings.
	Run    *agentrun.Preview
	Stderr io.Writer
	// Reader, unless nil, saves reading the image again for each box.
	Reader *tree.Reader
}

// Image returns the box's receipt for an image. A launch that is refused or gives no proofs makes
// a failing receipt; the error is for an image or engine that could not be tried at all.
func Image(ctx context.Context, image v1.Image, options Options) (*receipt.Receipt, error) {
	digest, err := image.Digest()
	if err != nil {
		return nil, fmt.Errorf("reading the image's digest: %w", err)
	}
	version, err := options.Engine.Version(ctx)
	if err != nil {
		return nil, fmt.Errorf("asking %s for its version: %w", options.Engine.Name(), err)
	}
	pr, err := newProver(ctx, image, options)
	if err != nil {
		return nil, err
	}
	defer pr.close()

	skipped := pr.dropAppEntrypoint(ctx)
	r, err := pr.receipt(ctx, pr.runWithoutKeeper)
	if err == nil && slices.ContainsFunc(r.Proofs, func(p receipt.Proof) bool { return p.ID == string(receipt.Files) && p.NotRun != "" }) {
		// The image has no folder that only the file rules keep from its user.
		if err = mountWorkspace(&pr.launch, proofs.UnlistedFolder, pr.scratch); err == nil {
			r, err = pr.receipt(ctx, pr.runWithoutKeeper)
		}
	}
	if err != nil {
		r = &receipt.Receipt{Version: receipt.Version, LaunchError: err.Error(), Proofs: []receipt.Proof{}}
	} else {
		// A proof of the keeper counts only if the host has checked the upstream, so those that
		// the container reports by itself are dropped.
		r.Proofs = slices.DeleteFunc(r.Proofs, func(p receipt.Proof) bool { return needsKeeper(p.ID) })
		r.Proofs = append(r.Proofs, pr.directProofs(ctx, r)...)
	}
	// An earlier release's gate writes an earlier version, and makes only that version's proofs.
	r.ProofsVersion = 0
	if r.Version < receipt.Version {
		r.Version, r.ProofsVersion = receipt.Version, r.Version
	}
	// The container's kernel stands for a cluster's node, and for a host that is not Linux and so has no IDs.
	if r.Machine.ID = ""; options.Engine.Name() != "kubernetes" {
		r.Machine = receipt.Machine{ID: machineid.Host(), Boot: cmp.Or(machineid.Boot(), r.Machine.Boot)}
	}
	r.RunPolicy = pr.runPolicy
	r.Box, r.Time, r.Launch = options.Box, time.Now().UTC().Truncate(time.Second), receipt.ByImgtool
	r.ImageDigest, r.Engine = digest.String(), options.Engine.Name()+" "+version
	r.GateMounted, r.WrapperSkipped = options.Gate != nil, skipped && err == nil
	// An interrupted launch says nothing about the gate, and must not replace a receipt.
	return r, ctx.Err()
}
