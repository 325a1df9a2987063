package images

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/blobs"
	"github.com/imgtool/imgtool/images/internal/lockfile"
	"github.com/imgtool/imgtool/images/internal/sbom"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/tree"
)

// Image is one source's result.
type Image struct {
	Name string
	// Platforms holds one image for each platform.
	Platforms []v1.Image
	// SBOM is its SPDX document, if Options.SBOM is set.
	SBOM []byte
	// Warnings are what a Check has set. A later build that skips the check gets them from the cache.
	Warnings []string

	cache  *blobs.Cache
	inputs inputs
}

// Origin names the build cache as the source of built images' blobs, for a tree.Reader.
const Origin = "the build cache"

// Check verifies images before they count as built.
type Check func(ctx context.Context, images []Image) error

// Build builds every image of the plan and puts the gate on it. It reads layers through reader, and
// calls check unless this imgtool has already made the same images and check has passed them.
func (p *Plan) Build(ctx context.Context, reader *tree.Reader, check Check) ([]Image, error) {
	b, err := p.newBuilder()
	if err != nil {
		return nil, err
	}
	b.reader = reader
	ctx, cancel := context.WithCancel(ctx) // ends the reading ahead
	defer cancel()
	var gatedTargets []*gatedTarget
	var targets []*target
	for _, s := range p.sources {
		if s.container != nil {
			p.note("", s.container.Notes)
		}
		for _, platform := range p.platforms {
			t, err := p.newGatedTarget(ctx, s, platform)
			if err != nil {
				return nil, err
			}
			t.finish = func(ctx context.Context, body v1.Image) error { return b.addGate(ctx, t, body) }
			defer b.readAhead(ctx, t).Stop()
			gatedTargets, targets = append(gatedTargets, t), append(targets, t.target)
		}
	}
	if err := b.solve(ctx, targets); err != nil {
		return nil, err
	}
	for _, t := range gatedTargets {
		p.note(fmt.Sprintf("%s (%s): ", t.name, t.platform), slices.Concat(t.notes, t.hardenNotes))
	}
	images, err := b.images(gatedTargets)
	if err != nil {
		return nil, err
	}
	return images, b.checkOnce(ctx, gatedTargets, images, check)
}

func (p *Plan) newGatedTarget(ctx context.Context, s *source, platform v1.Platform) (*gatedTarget, error) {
	t := &gatedTarget{target: &target{source: s, platform: platform, listPackages: p.options.Locked || p.options.SBOM}}
	if p.options.Locked {
		if err := s.checkLockable(); err != nil {
			return nil, err
		}
		lock, err := lockfile.Read(lockfile.Path(s.spec))
		if err != nil {
			return nil, err
		}
		t.fullBase = lock.HasFullBase()
		if t.locked, err = lock.For(s.spec, platform.String()); err != nil {
			return nil, err
		}
	}
	var err error
	t.gate, err = layers.Gate(ctx, platform.Architecture)
	return t, err
}

func (b *builder) checkOnce(ctx context.Context, gatedTargets []*gatedTarget, images []Image, check Check) error {
	if !slices.ContainsFunc(gatedTargets, func(t *gatedTarget) bool { return !t.checked }) {
		return nil
	}
	if err := check(ctx, images); err != nil {
		return err
	}
	for i, t := range gatedTargets {
		kept, err := b.cache.PutImage(t.image)
		if err != nil {
			return err
		}
		digest, err := kept.Digest()
		if err != nil {
			return err
		}
		checked := checkedImage{digest, t.hardenNotes, images[i/len(b.platforms)].Warnings}
		if err := cmp.Or(b.cache.Remember(t.key, checked), b.cache.Remember(t.lastKey(), digest)); err != nil {
			return err
		}
	}
	return nil
}

// images groups the results into one Image for each source.
func (b *builder) images(gatedTargets []*gatedTarget) ([]Image, error) {
	var images []Image
	for group := range slices.Chunk(gatedTargets, len(b.platforms)) {
		image := Image{Name: group[0].name, cache: b.cache}
		var err error
		if image.inputs, err = inputsOf(group); err != nil {
			return nil, err
		}
		for _, t := range group {
			image.Platforms, image.Warnings = append(image.Platforms, t.image), append(image.Warnings, t.warnings...)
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
	return sbom.Document(group[0].name, p.epoch, described)
}
