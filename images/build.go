package images

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/blobs"
	"github.com/imgtool/imgtool/images/internal/lockfile"
	"github.com/imgtool/imgtool/images/internal/sbom"
	"github.com/imgtool/imgtool/images/internal/spec"
	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/harden"
	"github.com/imgtool/imgtool/layers/tree"
)

// Image is one spec's result.
type Image struct {
	Name string
	// Platforms holds one image for each platform.
	Platforms []v1.Image
	// SBOM is its SPDX document, if Options.SBOM is set.
	SBOM []byte

	cache  *blobs.Cache
	inputs inputs
}

// Origin names the build cache as the source of built images' blobs, for a tree.Reader.
const Origin = "the build cache"

// Check verifies images before they count as built.
type Check func(ctx context.Context, images []Image) error

// gatedTarget is a target whose body gets the gate and becomes an image.
type gatedTarget struct {
	*target
	gate  v1.Layer
	image v1.Image
	// key is the cache key of image, and covers all that it depends on.
	key string
	// checked means that an earlier run built and verified the same image.
	checked bool
}

// Build builds every image of the plan and puts the gate on it. It reads layers through reader, and
// calls check unless this imgtool has already made the same images and check has passed them.
func (p *Plan) Build(ctx context.Context, reader *tree.Reader, check Check) ([]Image, error) {
	b, err := p.newBuilder()
	if err != nil {
		return nil, err
	}
	b.reader = reader
	var gatedTargets []*gatedTarget
	var targets []*target
	for _, s := range p.specs {
		for _, platform := range p.platforms {
			t, err := p.newGatedTarget(ctx, s, platform)
			if err != nil {
				return nil, err
			}
			t.finish = func(ctx context.Context, body v1.Image) error { return b.addGate(ctx, reader, t, body) }
			gatedTargets, targets = append(gatedTargets, t), append(targets, t.target)
		}
	}
	if err := b.solve(ctx, targets); err != nil {
		return nil, err
	}
	images, err := b.images(gatedTargets)
	if err != nil {
		return nil, err
	}
	return images, b.checkOnce(gatedTargets, func() error { return check(ctx, images) })
}

func (p *Plan) newGatedTarget(ctx context.Context, s *spec.Spec, platform v1.Platform) (*gatedTarget, error) {
	t := &gatedTarget{target: &target{spec: s, platform: platform, listPackages: p.options.Locked || p.options.SBOM}}
	if p.options.Locked {
		lock, err := lockfile.Read(lockfile.Path(s))
		if err != nil {
			return nil, err
		}
		if t.locked, err = lock.For(s, platform.String()); err != nil {
			return nil, err
		}
	}
	var err error
	t.gate, err = layers.Gate(ctx, platform.Architecture)
	return t, err
}

func (b *builder) addGate(ctx context.Context, reader *tree.Reader, t *gatedTarget, body v1.Image) (err error) {
	if t.key, err = gatedImageKey(t, body); err != nil {
		return err
	}
	var digest v1.Hash
	if !b.refresh && b.cache.Recall(t.key, &digest) {
		if t.image, err = b.cache.Image(digest); err == nil {
			t.checked = true
			return nil
		}
	}
	files, err := reader.Read(ctx, body, Origin)
	if err != nil {
		return fmt.Errorf("reading %s: %w; remove the build cache, %s, and run the command again", t.spec.Name, err, b.cache.Dir())
	}
	if _, err := files.User(ctx, t.spec.User); errors.Is(err, tree.ErrUnknownUser) {
		return t.spec.UserErrorf("the image has no user %q; add one in a run step with useradd, or write a number", t.spec.User)
	}
	gated, err := harden.Image(ctx, reader, body, harden.Options{Policy: &t.spec.Policy, User: t.spec.User, Origin: Origin})
	if err != nil {
		return fmt.Errorf("adding the gate to %s: %w", t.spec.Name, err)
	}
	t.image = gated.Image
	return nil
}

// gatedImageKey returns the cache key of a gated image. It includes the executable, whose code adds
// the gate and checks the result.
func gatedImageKey(t *gatedTarget, body v1.Image) (string, error) {
	bodyDigest, err := body.Digest()
	if err != nil {
		return "", err
	}
	gateDigest, err := t.gate.Digest()
	if err != nil {
		return "", err
	}
	self, err := cache.Fingerprint()
	if err != nil {
		return "", err
	}
	return fmt.Sprintln("checked", bodyDigest, gateDigest, string(t.spec.Policy.Encode()), t.spec.Policy.NamesRealGit, t.spec.User, self), nil
}

func (b *builder) checkOnce(gatedTargets []*gatedTarget, check func() error) error {
	if !slices.ContainsFunc(gatedTargets, func(t *gatedTarget) bool { return !t.checked }) {
		return nil
	}
	if err := check(); err != nil {
		return err
	}
	for _, t := range gatedTargets {
		kept, err := b.cache.PutImage(t.image)
		if err != nil {
			return err
		}
		digest, err := kept.Digest()
		if err != nil {
			return err
		}
		if err := b.cache.Remember(t.key, digest); err != nil {
			return err
		}
	}
	return nil
}

// images groups the results into one Image for each spec.
func (b *builder) images(gatedTargets []*gatedTarget) ([]Image, error) {
	var images []Image
	for group := range slices.Chunk(gatedTargets, len(b.platforms)) {
		image := Image{Name: group[0].spec.Name, cache: b.cache}
		var err error
		if image.inputs, err = inputsOf(group); err != nil {
			return nil, err
		}
		for _, t := range group {
			image.Platforms = append(image.Platforms, t.image)
		}
		if b.options.SBOM {
			if image.SBOM, err = b.sbomOf(group); err != nil {
				return nil, fmt.Errorf("writing the SBOM of %s: %w", image.Name, err)
			}
		}
		images = append(images, image)
	}
	return images, nil
}

func (p *Plan) sbomOf(group []*gatedTarget) ([]byte, error) {
	var described []sbom.Image
	for _, t := range group {
		digest, err := t.image.Digest()
		if err != nil {
			return nil, err
		}
		modules, err := sbom.GoModules(t.gate)
		if err != nil {
			return nil, err
		}
		components := slices.Concat(sbom.Debian(t.packages, t.release), sbom.Nix(t.storePaths()), modules)
		described = append(described, sbom.Image{Platform: t.platform.String(), Digest: digest, Components: components})
	}
	return sbom.Document(group[0].spec.Name, p.epoch, described)
}
