package signing

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/secure-systems-lab/go-securesystemslib/dsse"
)

// BundleType is the media type of the bundles that Sign writes.
const BundleType = "application/vnd.dev.sigstore.bundle.v0.3+json"

const (
	payloadType   = "application/vnd.in-toto+json"
	statementType = "https://in-toto.io/Statement/v1"
	// cosign writes attestations in this earlier version, which has the same fields.
	earlierStatementType = "https://in-toto.io/Statement/v0.1"
)

// ErrSignature means that a bundle's signature is not the key's signature of the bundle's content.
var ErrSignature = errors.New("signed by another key, or edited since")

// Statement is a claim about one thing, such as an image or a file.
type Statement struct {
	// Subject is the thing's digest.
	Subject digest.Digest
	// PredicateType is a URI that names the kind of claim.
	PredicateType string
	// Predicate is the claim's content, a JSON object. Nil stands for an empty one.
	Predicate json.RawMessage
}

type bundleJSON struct {
	MediaType string `json:"mediaType"`
	Material  struct {
		PublicKey struct {
			Hint string `json:"hint"`
		} `json:"publicKey"`
	} `json:"verificationMaterial"`
	Envelope envelopeJSON `json:"dsseEnvelope"`
}

type envelopeJSON struct {
	Payload     []byte          `json:"payload"`
	PayloadType string          `json:"payloadType"`
	Signatures  []signatureJSON `json:"signatures"`
}

type signatureJSON struct {
	Sig []byte `json:"sig"`
}

type statementJSON struct {
	Type          string          `json:"_type"`
	Subject       []subjectJSON   `json:"subject"`
	PredicateType string          `json:"predicateType"`
	Predicate     json.RawMessage `json:"predicate"`
}

type subjectJSON struct {
	Digest map[string]string `json:"digest"`
}

// hash returns what a signature covers: the payload together with its type.
func (e envelopeJSON) hash() []byte {
	sum := sha256.Sum256(dsse.PAE(e.PayloadType, e.Payload))
	return sum[:]
}

// Sign returns a Sigstore bundle that holds the statement and k's signature of it. The same key
// and statement always give the same bytes.
func (k *PrivateKey) Sign(s Statement) ([]byte, error) {
	if err := s.Subject.Validate(); err != nil {
		return nil, fmt.Errorf("signing %q: %w", s.Subject, err)
	}
	if s.Predicate == nil {
		s.Predicate = json.RawMessage("{}")
	}
	subject := subjectJSON{map[string]string{s.Subject.Algorithm().String(): s.Subject.Encoded()}}
	payload, err := json.Marshal(statementJSON{statementType, []subjectJSON{subject}, s.PredicateType, s.Predicate})
	if err != nil {
		return nil, err
	}
	bundle := bundleJSON{MediaType: BundleType, Envelope: envelopeJSON{Payload: payload, PayloadType: payloadType}}
	bundle.Material.PublicKey.Hint = k.public.ID()
	// With no source of randomness, the signature is the deterministic one of RFC 6979.
	signature, err := k.key.Sign(nil, bundle.Envelope.hash(), crypto.SHA256)
	if err != nil {
		return nil, err
	}
	bundle.Envelope.Signatures = []signatureJSON{{signature}}
	return json.Marshal(bundle)
}

// Verify checks that data is a bundle in which k's owner signed a statement of that predicate type
// about that subject, and returns the statement's predicate.
func (k *PublicKey) Verify(data []byte, subject digest.Digest, predicateType string) (json.RawMessage, error) {
	var bundle bundleJSON
	if err := json.Unmarshal(data, &bundle); err != nil {
		return nil, fmt.Errorf("not a Sigstore bundle: %w", err)
	}
	envelope := bundle.Envelope
	if envelope.PayloadType != payloadType || len(envelope.Signatures) != 1 {
		return nil, errors.New("not a Sigstore bundle with one signature of an in-toto statement")
	}
	if !ecdsa.VerifyASN1(k.key, envelope.hash(), envelope.Signatures[0].Sig) {
		return nil, ErrSignature
	}
	var statement statementJSON
	if err := json.Unmarshal(envelope.Payload, &statement); err != nil {
		return nil, fmt.Errorf("reading the signed statement: %w", err)
	}
	algorithm, encoded, _ := strings.Cut(subject.String(), ":")
	isSubject := func(s subjectJSON) bool { return encoded != "" && s.Digest[algorithm] == encoded }
	switch {
	case statement.Type != statementType && statement.Type != earlierStatementType:
		return nil, fmt.Errorf("signed as a statement of the unknown type %q", statement.Type)
	case statement.PredicateType != predicateType:
		return nil, fmt.Errorf("signed as %q, not as %q", statement.PredicateType, predicateType)
	case !slices.ContainsFunc(statement.Subject, isSubject):
		return nil, fmt.Errorf("signed for something other than %s", subject)
	}
	return statement.Predicate, nil
}
