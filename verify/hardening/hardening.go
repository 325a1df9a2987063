// Package hardening is imgtool harden: it opens an image, adds the gate, verifies the result, and
// only then saves it.
package hardening

import (
	"context"
	"errors"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/harden"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/verify"
)

// Copy saves a hardened copy of the image from as to, and returns its static verification. If that
// doesn't pass, nothing is saved and the error is a *verify.Rejection. transfer.Progress also gets
// a line for each change beyond adding the gate.
func Copy(ctx context.Context, from, to string, options harden.Options, transfer store.Options) (*verify.Report, error) {
	if transfer.Progress == nil {
		transfer.Progress = io.Discard
	}
	if err := store.CheckDestination(to, 1); err != nil {
		return nil, err
	}
	j := job{name: from, options: options, reader: verify.NewReader(), notes: transfer.Progress}
	source, err := store.OpenOnly(ctx, from, transfer, func(platform v1.Platform) error { return j.needGate(ctx, platform) })
	if err != nil {
		return nil, err
	}
	defer source.Close()
	j.options.Origin = source.Origin
	images, err := j.hardenEach(ctx, source.Images)
	if err != nil {
		return nil, err
	}
	subject := verify.Subject{Name: to, Origin: source.Origin, Images: images}
	report, err := verify.Images(ctx, []verify.Subject{subject}, verify.Options{Static: true, Reader: j.reader})
	if err != nil {
		return nil, err
	}
	if err := report.Err(); err != nil {
		return nil, err
	}
	return report, store.Save(ctx, to, images, transfer)
}

// job is the hardening of all platforms of one image.
type job struct {
	name    string
	options harden.Options
	reader  *tree.Reader
	notes   io.Writer
}

// needGate leaves out a platform that has no gate, so that nothing ungated is saved.
func (j job) needGate(ctx context.Context, platform v1.Platform) error {
	err := layers.ErrArchitecture
	if platform.OS == "linux" {
		_, err = layers.Gate(ctx, platform.Architecture)
	}
	if !errors.Is(err, layers.ErrArchitecture) {
		return nil // hardening reports a gate that exists but can't be had
	}
	fmt.Fprintln(j.notes, oneline.Text(fmt.Sprintf("%s (%s): left out, as %v", j.name, platform, layers.ErrArchitecture)))
	return fmt.Errorf("it has no image for Linux that can be hardened: %w", layers.ErrArchitecture)
}

func (j job) hardenEach(ctx context.Context, images []v1.Image) ([]v1.Image, error) {
	var hardened []v1.Image
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		title := fmt.Sprintf("%s (%s)", j.name, config.Platform())
		result, err := harden.Image(ctx, j.reader, image, j.options)
		if err != nil {
			return nil, fmt.Errorf("hardening %s: %w", title, err)
		}
		for _, note := range result.Notes {
			fmt.Fprintln(j.notes, oneline.Text(title+": "+note))
		}
		hardened = append(hardened, result.Image)
	}
	return hardened, nil
}
