// Package prove launches an image on this box's engine, has the gate prove itself inside, and
// makes the box's receipt.
package prove

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

// Options say where and how to prove an image.
type Options struct {
	Box    string
	Engine engine.Engine
	// Gate, unless nil, is mounted into the image with Policy. A nil Policy is the compiled-in one.
	Gate   v1.Layer
	Policy *policy.Policy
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
	if err != nil {
		r = &receipt.Receipt{Version: receipt.Version, LaunchError: err.Error(), Proofs: []receipt.Proof{}}
	} else {
		// A proof of the keeper counts only if the host has checked the upstream, so those that
		// the container reports by itself are dropped.
		r.Proofs = slices.DeleteFunc(r.Proofs, func(p receipt.Proof) bool { return needsKeeper(p.ID) })
		r.Proofs = append(r.Proofs, pr.directProofs(ctx, r)...)
	}
	r.Box, r.Time, r.Launch = options.Box, time.Now().UTC().Truncate(time.Second), receipt.ByImgtool
	r.ImageDigest, r.Engine = digest.String(), options.Engine.Name()+" "+version
	r.GateMounted, r.WrapperSkipped = options.Gate != nil, skipped && err == nil
	// An interrupted launch says nothing about the gate, and must not replace a receipt.
	return r, ctx.Err()
}

// Destination makes the folder of receipts, and returns the file in it that a box's receipt goes
// to.
func Destination(dir, box string) (string, error) {
	if err := receipt.CheckBox(box); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", fmt.Errorf("making the folder of receipts: %w", err)
	}
	// Check this before the proofs run: a failing receipt that can't be written would leave an
	// earlier pass in place.
	probe, err := os.CreateTemp(dir, ".probe-")
	if err != nil {
		return "", fmt.Errorf("the folder of receipts is not writable: %w", err)
	}
	return filepath.Join(dir, box+".json"), errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// Save replaces a receipt in one step, so that a reader never sees half of one.
func Save(path string, r *receipt.Receipt) error {
	if err := atomicwriter.WriteFile(path, r.Encode(), 0o644); err != nil {
		return fmt.Errorf("writing the receipt %s: %w", path, err)
	}
	return nil
}
