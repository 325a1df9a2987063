package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const checkSignature = "signature"

// Signature runs only the check of Options.SignedBy, on an image from store.Open. If the key has not
// signed it, the error is a *Rejection.
func Signature(name string, image v1.Image, key *signing.PublicKey) error {
	result, err := signedBy(image, key)
	if err != nil {
		return fmt.Errorf("verifying %s: %w", name, err)
	}
	only, err := signatureOnly(name, image, result)
	report := &Report{Version: ReportVersion, Images: []ImageReport{only}}
	report.conclude()
	return cmp.Or(err, report.Err())
}

// verifySigned puts the check of the signature, if one is required, before the others.
func (o Options) verifySigned(ctx context.Context, subject Subject, image v1.Image) (ImageReport, error) {
	if o.SignedBy == nil {
		return o.verify(ctx, subject, image)
	}
	signature, err := signedBy(image, o.SignedBy)
	if err != nil {
		return ImageReport{}, err
	}
	if signature.Status != Pass {
		return signatureOnly(subject.Name, image, signature)
	}
	report, err := o.verify(ctx, subject, image)
	report.Checks = append([]Result{signature}, report.Checks...)
	return report, err
}

func signatureOnly(name string, image v1.Image, signature Result) (ImageReport, error) {
	digest, digestErr := image.Digest()
	config, configErr := image.ConfigFile()
	if err := cmp.Or(digestErr, configErr); err != nil {
		return ImageReport{}, err
	}
	report := ImageReport{Name: name, Digest: digest.String(), Checks: []Result{signature}}
	if platform := config.Platform(); platform != nil {
		report.Platform = platform.String()
	}
	return report, nil
}

func signedBy(image v1.Image, key *signing.PublicKey) (Result, error) {
	subject, err := store.SignedBy(image, key)
	if errors.Is(err, store.ErrUnsigned) {
		return check.Failed(checkSignature, "the image is "+err.Error(),
			"check the key, and take the image from where it was signed; the key's owner signs it with imgtool sign"), nil
	} else if err != nil {
		return Result{}, err
	}
	return check.Passed(checkSignature, "the key %s signed %s", key.ID(), subject), nil
}
