package agentrun

import (
	"fmt"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/shim/policy"
)

// Verified returns the policy of an image that holds. It calls verify unless this very imgtool has
// passed an image of that digest before. A failure is never remembered. The layers need no second
// reading here, because an engine checks their digests as it reads them.
func Verified(img v1.Image, verify func() (policy.Policy, error)) (policy.Policy, error) {
	note, err := noteFor(img)
	if err != nil {
		return policy.Policy{}, fmt.Errorf("looking for the image's last verification: %w", err)
	}
	if text, err := os.ReadFile(note); err == nil {
		if baked, err := policy.Parse(text); err == nil {
			return baked, nil
		}
	}
	baked, err := verify()
	// A note that can't be written only costs the next run its time.
	if err == nil && os.MkdirAll(filepath.Dir(note), 0o700) == nil {
		_ = atomicwriter.WriteFile(note, baked.Encode(), 0o600)
	}
	return baked, err
}

// noteFor names the executable too, since another build may check more.
func noteFor(img v1.Image) (string, error) {
	digest, err := img.Digest()
	if err != nil {
		return "", err
	}
	build, err := cache.Fingerprint()
	if err != nil {
		return "", err
	}
	return cache.Path("verified", digest.Hex+"-"+build)
}
