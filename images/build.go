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

	cache *blobs.Cache
}

// Origin is where a tree.Reader is told that the blobs of built images lie.
const Origin = "the build cache"

// Check verifies images before they count as built.
type Check func(ctx context.Context, images []Image) error

// product is a target that goes on to get the gate.
type product struct {
	*target
	gate  v1.Layer
	image v1.Image
	// key names all that image depends on.
	key string
	// checked is set where an earlier run made and checked this very image.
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
	var products []*product
	var targets []*target
	for _, s := range p.specs {
		for _, platform := range p.platforms {
			made, err := p.newProduct(ctx, s, platform)
			if err != nil {
				return nil, err
			}
			made.finish = func(ctx context.Context, body v1.Image) error { return b.addGate(ctx, reader, made, body) }
			products, targets = append(products, made), append(targets, made.target)
		}
	}
	if err := b.solve(ctx, targets); err != nil {
		return nil, err
	}
	images, err := b.images(products)
	if err != nil {
		return nil, err
	}
	return images, b.checkOnce(products, func() error { return check(ctx, images) })
}

func (p *Plan) newProduct(ctx context.Context, s *spec.Spec, platform v1.Platform) (*product, error) {
	made := &product{target: &target{spec: s, platform: platform, survey: p.options.Locked || p.options.SBOM}}
	if p.options.Locked {
		lock, err := lockfile.Read(lockfile.Path(s))
		if err != nil {
			return nil, err
		}
		if made.locked, err = lock.For(s, platform.String()); err != nil {
			return nil, err
		}
	}
	var err error
	made.gate, err = layers.Gate(ctx, platform.Architecture)
	return made, err
}

func (b *builder) addGate(ctx context.Context, reader *tree.Reader, made *product, body v1.Image) (err error) {
	if made.key, err = productKey(made, body); err != nil {
		return err
	}
	var digest v1.Hash
	if !b.refresh && b.cache.Recall(made.key, &digest) {
		if made.image, err = b.cache.Image(digest); err == nil {
			made.checked = true
			return nil
		}
	}
	files, err := reader.Read(ctx, body, Origin)
	if err != nil {
		return fmt.Errorf("reading %s: %w; remove the build cache, %s, and run the command again", made.spec.Name, err, b.cache.Dir())
	}
	if _, err := files.User(ctx, made.spec.User); errors.Is(err, tree.ErrUnknownUser) {
		return made.spec.UserErrorf("the image has no user %q; add one in a run step with useradd, or write a number", made.spec.User)
	}
	gated, err := harden.Image(ctx, reader, body, harden.Options{Policy: &made.spec.Policy, User: made.spec.User, Origin: Origin})
	if err != nil {
		return fmt.Errorf("adding the gate to %s: %w", made.spec.Name, err)
	}
	made.image = gated.Image
	return nil
}

// productKey includes the executable, whose code adds the gate and checks the result.
func productKey(made *product, body v1.Image) (string, error) {
	bodyDigest, err := body.Digest()
	if err != nil {
		return "", err
	}
	gateDigest, err := made.gate.Digest()
	if err != nil {
		return "", err
	}
	self, err := cache.Fingerprint()
	if err != nil {
		return "", err
	}
	return fmt.Sprintln("checked", bodyDigest, gateDigest, string(made.spec.Policy.Encode()), made.spec.Policy.NamesRealGit, made.spec.User, self), nil
}

func (b *builder) checkOnce(products []*product, check func() error) error {
	if !slices.ContainsFunc(products, func(made *product) bool { return !made.checked }) {
		return nil
	}
	if err := check(); err != nil {
		return err
	}
	for _, made := range products {
		kept, err := b.cache.Keep(made.image)
		if err != nil {
			return err
		}
		digest, err := kept.Digest()
		if err != nil {
			return err
		}
		if err := b.cache.Remember(made.key, digest); err != nil {
			return err
		}
	}
	return nil
}

// images gathers each spec's platforms.
func (b *builder) images(products []*product) ([]Image, error) {
	var images []Image
	for group := range slices.Chunk(products, len(b.platforms)) {
		image := Image{Name: group[0].spec.Name, cache: b.cache}
		for _, made := range group {
			image.Platforms = append(image.Platforms, made.image)
		}
		if b.options.SBOM {
			var err error
			if image.SBOM, err = b.describe(group); err != nil {
				return nil, fmt.Errorf("writing the SBOM of %s: %w", image.Name, err)
			}
		}
		images = append(images, image)
	}
	return images, nil
}

func (p *Plan) describe(group []*product) ([]byte, error) {
	var described []sbom.Image
	for _, made := range group {
		digest, err := made.image.Digest()
		if err != nil {
			return nil, err
		}
		modules, err := sbom.GoModules(made.gate)
		if err != nil {
			return nil, err
		}
		components := slices.Concat(sbom.Debian(made.packages, made.release), sbom.Nix(made.storePaths()), modules)
		described = append(described, sbom.Image{Platform: made.platform.String(), Digest: digest, Components: components})
	}
	return sbom.Document(group[0].spec.Name, p.epoch, described)
}
