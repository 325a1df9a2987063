package agentrun

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/policy"
)

// Verified returns the policy of a verified image. It calls verify unless this build of imgtool has
// passed an image of that digest before. A failure is never remembered. The layers need no second
// reading here, because an engine checks their digests as it reads them.
func Verified(img v1.Image, verify func() (policy.Policy, error)) (policy.Policy, error) {
	entry, err := cacheEntry(img)
	if err != nil {
		return policy.Policy{}, fmt.Errorf("looking for the image's last verification: %w", err)
	}
	if text, err := os.ReadFile(entry); err == nil {
		if baked, err := policy.Parse(text); err == nil {
			return baked, nil
		}
	}
	baked, err := verify()
	// If this fails, the next run verifies the image again.
	if err == nil && os.MkdirAll(filepath.Dir(entry), 0o700) == nil {
		_ = atomicwriter.WriteFile(entry, baked.Encode(), 0o600)
	}
	return baked, err
}

// cacheEntry returns the file that records a pass. Its name includes the executable's fingerprint,
// since another build may check more.
func cacheEntry(img v1.Image) (string, error) {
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

// imageFiles returns a verified image's file tree, with the contents of its user database. It reads
// only the layers whose listings the cache has lost.
func imageFiles(ctx context.Context, img v1.Image) (*tree.Tree, error) {
	return new(tree.Reader).ReadWithNotes(ctx, img, "", cache.Listings)
}
