package base

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/blobs"
	"github.com/imgtool/imgtool/images/internal/dpkg"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers/tree"
)

// Fetcher puts bases in the cache.
type Fetcher struct {
	Cache    *blobs.Cache
	Progress io.Writer
	// Refresh bootstraps the default base again though the cache has it.
	Refresh bool
}

// Request names a base.
type Request struct {
	// Image is an IMAGE argument, or empty for the default base.
	Image    string
	Platform v1.Platform
	// Digest and Packages are what a lock recorded of the base, if there is a lock.
	Digest   v1.Hash
	Packages []dpkg.Package
	// Full asks for the default base that a lock of version 1 means: with all its manuals, and with
	// the sources.list that mmdebstrap writes on this host.
	Full bool
}

// Fetch returns the base as the cache holds it.
func (f Fetcher) Fetch(ctx context.Context, want Request) (v1.Image, error) {
	locked := want.Digest != v1.Hash{}
	if locked {
		if img, err := f.Cache.Image(want.Digest); err == nil {
			return img, nil
		}
	}
	fetch := f.named
	if want.Image == "" {
		fetch = f.debian
	}
	img, err := fetch(ctx, want)
	if err != nil || !locked {
		return img, err
	}
	digest, err := img.Digest()
	if err != nil || digest == want.Digest {
		return img, err
	}
	if want.Image == "" {
		return nil, explainDrift(ctx, img, want)
	}
	// A registry keeps an image for a while after its tag has moved on.
	if byDigest, ok := atDigest(want.Image, want.Digest); ok {
		if img, err := f.named(ctx, Request{Image: byDigest, Platform: want.Platform}); err == nil {
			return img, nil
		}
	}
	return nil, fmt.Errorf("the locked base %s is gone: %s is now %s; run imgtool lock to move to that", want.Digest, want.Image, digest)
}

func (f Fetcher) named(ctx context.Context, want Request) (v1.Image, error) {
	source, err := store.Open(ctx, want.Image, store.Options{Platform: want.Platform.String(), Progress: f.Progress})
	if err != nil {
		return nil, fmt.Errorf("base: %w", err)
	}
	defer source.Close()
	img, err := f.Cache.PutImage(source.Images[0])
	if err != nil {
		return nil, fmt.Errorf("base %s: %w", want.Image, err)
	}
	return img, nil
}

// atDigest returns the name of one image in the repository of a registry's image.
func atDigest(image string, digest v1.Hash) (string, bool) {
	bare, explicit := strings.CutPrefix(image, "docker://")
	ref, err := name.ParseReference(bare, name.WithDefaultRegistry(""))
	if err != nil {
		return "", false
	}
	// A name that may be a folder's is never tried on a registry.
	host := ref.Context().RegistryStr()
	if _, statErr := os.Stat(host); !explicit && (host == "" || statErr == nil || !registryHost.MatchString(host)) {
		return "", false
	}
	return "docker://" + ref.Context().Digest(digest.String()).String(), true
}

var registryHost = regexp.MustCompile(`^\w[\w.-]*(:\d+)?$`)

// explainDrift says why the default base is not the one that was locked.
func explainDrift(ctx context.Context, img v1.Image, want Request) error {
	reader := tree.Reader{Keep: func(name string) bool { return name == dpkg.StatusFile }}
	files, err := reader.Read(ctx, img, "")
	if err != nil {
		return err
	}
	status, err := files.Contents(ctx, files.Resolve(dpkg.StatusFile).File)
	if err != nil {
		return err
	}
	if gone := dpkg.Without(want.Packages, dpkg.Installed([]byte(status))); len(gone) > 0 {
		return dpkg.GoneError(dpkg.Join(gone))
	}
	return errors.New("the default base has the locked packages but not the locked digest, as happens under another version of mmdebstrap; run imgtool lock, or keep the base in a registry and name it in the spec")
}
