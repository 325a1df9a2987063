package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"

	"github.com/imgtool/imgtool/internal/signing"
)

// ErrUnsigned marks an image that has no signature by a key. Like ErrCorrupt, it is a finding about
// the image.
var ErrUnsigned = errors.New("not signed by this key")

const (
	// cosign 2 keeps a signed payload in a layer of simpleSigningType, with the signature in an
	// annotation, and an attestation in one of envelopeType.
	simpleSigningType = "application/vnd.dev.cosign.simplesigning.v1+json"
	simpleSignature   = "dev.cosignproject.cosign/signature"
	envelopeType      = "application/vnd.dsse.envelope.v1+json"

	bundleTypePrefix = "application/vnd.dev.sigstore.bundle"
	// maxSignature bounds a signature and its manifest. Anything larger, such as an SBOM, is not read.
	maxSignature = 1 << 20
	// maxSignatureReads bounds the manifests and blobs that are read in search of one subject's signature.
	maxSignatureReads = 1024
)

// SignedBy returns the digest by which key has signed an image from Open: the image's own, or that of
// an index through which Open reached it. It goes by those digests alone, and never by the tag again.
func SignedBy(image v1.Image, key *signing.PublicKey) (v1.Hash, error) {
	stored, ok := image.(*storedImage)
	if !ok || stored.contents.referrers == nil {
		return v1.Hash{}, fmt.Errorf("%w: only a registry, an OCI layout or an OCI archive holds signatures", ErrUnsigned)
	}
	search := signatureSearch{contents: stored.contents, key: key}
	for _, subject := range stored.chain {
		if found, err := search.find(subject.Digest); err != nil {
			return v1.Hash{}, fmt.Errorf("reading the signatures: %w", err)
		} else if found {
			return subject.Digest, nil
		}
	}
	if len(search.refusals) == 0 {
		return v1.Hash{}, fmt.Errorf("%w: it has no signature", ErrUnsigned)
	}
	slices.Sort(search.refusals)
	reasons := slices.Compact(search.refusals)
	return v1.Hash{}, fmt.Errorf("%w: what is attached to it is %s", ErrUnsigned, strings.Join(reasons[:min(len(reasons), 3)], "; or "))
}

// signatureSearch looks for one key's signature. Whoever can push can attach anything, so a referrer
// that is damaged or another's is passed over.
type signatureSearch struct {
	contents *contents
	key      *signing.PublicKey
	reads    int
	// refusals says why each candidate was not the signature.
	refusals []string
}

func (s *signatureSearch) find(subject v1.Hash) (bool, error) {
	entries, err := s.contents.referrers(subject)
	if err != nil {
		return false, err
	}
	s.reads = 0
	for _, entry := range entries {
		raw, err := s.read(entry)
		if err != nil {
			return false, err
		}
		var manifest v1.Manifest
		if json.Unmarshal(raw, &manifest) != nil {
			continue
		}
		for _, layer := range manifest.Layers {
			if found, err := s.check(layer, digest.Digest(subject.String())); found || err != nil {
				return found, err
			}
		}
	}
	return false, nil
}

// check reports whether a referrer's layer is the signature.
func (s *signatureSearch) check(layer v1.Descriptor, subject digest.Digest) (bool, error) {
	isBundle := strings.HasPrefix(string(layer.MediaType), bundleTypePrefix)
	if !isBundle && layer.MediaType != simpleSigningType {
		return false, nil
	}
	data, err := s.read(layer)
	if data == nil {
		return false, err
	}
	var refusal error
	if isBundle {
		_, refusal = s.key.Verify(data, subject, signaturePredicate)
	} else {
		refusal = s.key.VerifySimple(data, layer.Annotations[simpleSignature], subject)
	}
	if refusal != nil {
		s.refusals = append(s.refusals, refusal.Error())
	}
	return refusal == nil, nil
}

// read returns nil for a blob that is too large, missing or damaged.
func (s *signatureSearch) read(entry v1.Descriptor) ([]byte, error) {
	if s.reads++; s.reads > maxSignatureReads {
		return nil, fmt.Errorf("more than the limit of %d manifests and blobs are attached to the image", maxSignatureReads)
	}
	if entry.Size > maxSignature {
		s.refusals = append(s.refusals, "too large for a signature")
		return nil, nil
	}
	data, err := s.contents.readBlob(entry)
	if errors.Is(err, ErrCorrupt) {
		s.refusals = append(s.refusals, "damaged or missing")
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return data, nil
}
