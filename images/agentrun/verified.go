package agentrun

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/atomicwriter"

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
	executable, err := os.Executable()
	if err != nil {
		return "", err
	}
	info, err := os.Stat(executable)
	if err != nil {
		return "", err
	}
	build := sha256.Sum256(fmt.Appendln(nil, executable, info.Size(), info.ModTime().UnixNano()))
	cache, err := cacheFolder()
	return filepath.Join(cache, "verified", fmt.Sprintf("%s-%x", digest.Hex, build[:8])), err
}

func cacheFolder() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "imgtool"), err
}
