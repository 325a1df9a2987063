package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/opencontainers/go-digest"

	"github.com/imgtool/imgtool/internal/signing"
)

// signaturePredicate is the predicate type that makes a signed statement an image's signature. A
// statement of any other type is an attestation.
const signaturePredicate = "https://sigstore.dev/cosign/sign/v1"

// Attestation is a claim about an image, such as its SBOM.
type Attestation struct {
	// PredicateType is the URI by which in-toto names the kind of claim.
	PredicateType string
	Predicate     json.RawMessage
}

// Sign signs an image in a registry or an OCI layout: its index, if it has one, and each platform's
// manifest. It returns their digests, in that order.
func Sign(ctx context.Context, image string, key *signing.PrivateKey) ([]v1.Hash, error) {
	digests, err := sign(ctx, image, key)
	if err != nil {
		return nil, fmt.Errorf("signing %s: %w", image, err)
	}
	return digests, nil
}

func sign(ctx context.Context, image string, key *signing.PrivateKey) ([]v1.Hash, error) {
	loc, err := parseSignable(image, 1)
	if err != nil {
		return nil, err
	}
	if loc.transport != registry && loc.transport != layout {
		return nil, errors.New("an archive can't be signed once it is written; sign a layout and pack it with tar, or use imgtool build --key")
	}
	source, err := open(ctx, image, Options{}, anyPlatform)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	var subjects []v1.Descriptor
	var digests []v1.Hash
	for _, stored := range source.Images {
		for _, entry := range stored.(*storedImage).chain {
			if !slices.Contains(digests, entry.Digest) {
				subjects, digests = append(subjects, entry), append(digests, entry.Digest)
			}
		}
	}
	referrers, err := signAll(key, subjects, nil)
	if err != nil {
		return nil, err
	}
	if loc.transport == registry {
		return digests, attachToRegistry(ctx, loc.reference, referrers)
	}
	return digests, attachToLayout(ctx, loc.path, digests[0], referrers)
}

// SaveSigned is Save with the signatures that Sign makes, and with signed attestations of the image
// or index. All of them are in place before the destination changes.
func SaveSigned(ctx context.Context, image string, images []v1.Image, key *signing.PrivateKey, attestations []Attestation, options Options) error {
	if err := CheckSignedDestination(image, len(images)); err != nil {
		return err
	}
	subjects, err := subjectsOf(images)
	if err != nil {
		return fmt.Errorf("signing %s: %w", image, err)
	}
	referrers, err := signAll(key, subjects, attestations)
	if err != nil {
		return fmt.Errorf("signing %s: %w", image, err)
	}
	return save(ctx, image, images, referrers, options)
}

// CheckSignedDestination is CheckDestination for SaveSigned.
func CheckSignedDestination(image string, platforms int) error {
	if _, err := parseSignable(image, platforms); err != nil {
		return fmt.Errorf("saving %s: %w", image, err)
	}
	return nil
}

func parseSignable(image string, platforms int) (location, error) {
	loc, err := parseDestination(image, platforms)
	if loc.transport.isDockerFormat() {
		return loc, fmt.Errorf("%s can't hold a signature, as it doesn't keep the manifest that is signed; use a registry or an OCI layout", loc.transport)
	}
	return loc, err
}

// subjectsOf returns the manifests that Save writes, the index first.
func subjectsOf(images []v1.Image) ([]v1.Descriptor, error) {
	if len(images) == 1 {
		entry, err := partial.Descriptor(images[0])
		if err != nil {
			return nil, err
		}
		return []v1.Descriptor{*entry}, nil
	}
	index, err := indexOf(images)
	if err != nil {
		return nil, err
	}
	entry, err := partial.Descriptor(index)
	if err != nil {
		return nil, err
	}
	listed, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	return append([]v1.Descriptor{*entry}, listed.Manifests...), nil
}

// signAll signs each subject, and then the attestations of the first. They come last because cosign
// verify may take any of a key's attestations for its signature, so none may ever be stored alone.
func signAll(key *signing.PrivateKey, subjects []v1.Descriptor, attestations []Attestation) ([]referrer, error) {
	var referrers []referrer
	var failed error
	add := func(subject v1.Descriptor, claim Attestation) {
		statement := signing.Statement{Subject: digest.Digest(subject.Digest.String()), PredicateType: claim.PredicateType, Predicate: claim.Predicate}
		bundle, signErr := key.Sign(statement)
		r, err := newReferrer(subject, claim.PredicateType, bundle)
		referrers, failed = append(referrers, r), errors.Join(failed, signErr, err)
	}
	for _, subject := range subjects {
		add(subject, Attestation{PredicateType: signaturePredicate})
	}
	for _, attestation := range attestations {
		add(subjects[0], attestation)
	}
	return referrers, failed
}
