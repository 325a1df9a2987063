package signing

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"

	"github.com/opencontainers/go-digest"
)

// VerifySimple checks an image's signature in the simple signing format, which cosign wrote before
// version 3: a JSON payload that names the image's digest, and the payload's signature in base64.
func (k *PublicKey) VerifySimple(payload []byte, signature string, subject digest.Digest) error {
	sum := sha256.Sum256(payload)
	raw, err := base64.StdEncoding.DecodeString(signature)
	if err != nil || !ecdsa.VerifyASN1(k.key, sum[:], raw) {
		return ErrSignature
	}
	var claim struct {
		Critical struct {
			Type  string
			Image struct {
				Digest digest.Digest `json:"docker-manifest-digest"`
			}
		}
	}
	switch err := json.Unmarshal(payload, &claim); {
	case err != nil:
		return fmt.Errorf("reading the signed payload: %w", err)
	case claim.Critical.Type != "cosign container image signature":
		return fmt.Errorf("signed as %q, not as an image", claim.Critical.Type)
	case claim.Critical.Image.Digest != subject:
		return fmt.Errorf("signed for something other than %s", subject)
	}
	return nil
}
