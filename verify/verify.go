// Package verify checks that images hold a working gate, and reports what it found.
//
//	source, err := store.Open(ctx, "out/sandbox", store.Options{})
//	defer source.Close()
//	report, err := verify.Images(ctx, []verify.Subject{{Name: "out/sandbox", Images: source.Images}}, verify.Options{})
//	err = report.Write(os.Stdout, "text")
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/verify/internal/check"
	"github.com/imgtool/imgtool/verify/internal/static"
)

// Subject is what one IMAGE argument names.
type Subject struct {
	Name string
	// Origin names the place that holds the blobs, as tree.Reader.Read takes it. The default is
	// Name.
	Origin string
	// Images has an image for each platform.
	Images []v1.Image
	// Corrupt is set, in place of Images, if the manifest or config failed its digest on opening.
	Corrupt error
}

// Options adjusts Images.
type Options struct {
	// Static leaves out the masked launches.
	Static bool
	// Strict makes every warning a failure.
	Strict bool
	// Policy, if set, is the policy that each image must have.
	Policy *policyfile.File
	// Gates are gate layers to trust beside this imgtool's own, by diff ID or blob digest.
	Gates []v1.Hash
	// SignedBy, if set, is the key that must have signed each image, which must come from store.Open.
	// An image without that signature is neither read nor launched.
	SignedBy *signing.PublicKey
	// Engine runs the masked launches: runc, podman or docker. The default is the first that works.
	Engine string
	// Progress gets a line before each slow step.
	Progress io.Writer
	// Reader, from NewReader, saves reading again the layers that it has read.
	Reader *tree.Reader
}

// NewReader returns a reader that keeps the files that the checks look into.
func NewReader() *tree.Reader {
	return &tree.Reader{Keep: static.Keep}
}

// Images checks every image of every subject. A fault of an image is in the report; an error means
// that one could not be read.
func Images(ctx context.Context, subjects []Subject, options Options) (*Report, error) {
	if options.Reader == nil {
		options.Reader = NewReader()
	}
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	report := &Report{Version: ReportVersion, Static: options.Static, Strict: options.Strict}
	for _, subject := range subjects {
		if subject.Corrupt != nil {
			checks := options.unreadable(corrupt(subject.Corrupt))
			if options.SignedBy != nil {
				checks = append(checks, check.NotChecked(checkSignature, imageIsCorrupt, ""))
			}
			report.Images = append(report.Images, ImageReport{Name: subject.Name, Checks: checks})
		} else if len(subject.Images) == 0 {
			return nil, fmt.Errorf("%s has no image to verify", subject.Name)
		}
		for _, image := range subject.Images {
			found, err := options.verifySigned(ctx, subject, image)
			if err != nil {
				return nil, fmt.Errorf("verifying %s: %w", subject.Name, err)
			}
			report.Images = append(report.Images, found)
		}
	}
	if len(report.Images) == 0 {
		return nil, errors.New("there is no image to verify")
	}
	compareGates(report.Images)
	report.conclude()
	return report, nil
}

func (o Options) verify(ctx context.Context, subject Subject, image v1.Image) (ImageReport, error) {
	report := ImageReport{Name: subject.Name}
	digest, err := image.Digest()
	if err != nil {
		return report, fmt.Errorf("reading manifest: %w", err)
	}
	report.Digest = digest.String()

	var ready *preparation
	if !o.Static {
		ready = o.prepare(ctx, image)
		defer func() { _ = ready.close() }() // launch reports the error, if it gets that far
	}
	config, files, err := readChecked(ctx, o.Reader, image, cmp.Or(subject.Origin, subject.Name))
	if config != nil {
		report.Platform, report.architecture = config.Platform().String(), config.Architecture
	}
	if isCorrupt(err) {
		report.Checks = o.unreadable(corrupt(err))
		return report, nil
	} else if err != nil {
		return report, err
	}

	facts := static.Inspect(ctx, config, files, o.Policy)
	results, err := facts.Run()
	if err != nil {
		return report, err
	}
	report.Policy = facts.Policy
	if facts.Gate != 0 {
		report.gateLayer = &check.Layer{Number: facts.Gate, Digest: files.Layers[facts.Gate-1].Digest.String()}
		report.Gate = files.Layers[facts.Gate-1].DiffID.String()
	}
	var launched []Result
	if !o.Static {
		if launched, err = o.launch(ctx, ready, image, report); err != nil {
			return report, err
		}
	}
	report.Checks = append([]Result{check.Passed(checkDigests, "%s", digestsHold)}, results...)
	report.Checks = append(append(report.Checks, o.gateOrigin(ctx, report, launched)), launched...)
	return report, ctx.Err()
}

const imageIsCorrupt = "the image is corrupt"

// unreadable returns the results for an image whose bytes can't be trusted.
func (o Options) unreadable(fault Result) []Result {
	results := []Result{fault}
	for _, name := range append(static.Names(o.Policy != nil), checkOrigin) {
		results = append(results, check.NotChecked(name, imageIsCorrupt, ""))
	}
	if !o.Static {
		results = append(results, notLaunched(imageIsCorrupt, "")...)
	}
	return results
}

func (o Options) progress(format string, args ...any) {
	fmt.Fprintln(o.Progress, oneline.Text(fmt.Sprintf(format, args...)))
}
