package agentrun

import (
	"context"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// Preview says what a policy file would make of a run. It reads no credential and starts nothing.
type Preview struct{ policy *runPolicy }

// NewPreview reads a policy file.
func NewPreview(file string) (*Preview, error) {
	p, err := loadPolicy(file)
	if err != nil {
		return nil, err
	}
	return &Preview{p}, nil
}

// Digest returns the file's digest, as a run's audit log gives it.
func (p *Preview) Digest() string { return p.policy.digest(policy.Default()) }

// Policy returns the policy and the warnings that the run of that name would get in an image whose
// own policy is baked. It fails if the image's gate can't serve that run.
func (p *Preview) Policy(
	ctx context.Context, img v1.Image, baked policy.Policy, name string,
) (file *policyfile.File, warnings []string, err error) {
	s := &session{Plan: &Plan{policy: p.policy}, name: name, image: img, baked: baked}
	if err := s.describe(ctx); err != nil {
		return nil, nil, err
	}
	return s.file, s.warnings, nil
}
