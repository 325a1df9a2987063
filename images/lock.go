package images

import (
	"context"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/lockfile"
	"github.com/imgtool/imgtool/images/internal/spec"
)

// Lock resolves each spec afresh, writes its lock and returns the locks' paths.
func (p *Plan) Lock(ctx context.Context) ([]string, error) {
	var targets []*target
	for _, s := range p.sources {
		if err := s.checkLockable(); err != nil {
			return nil, err
		}
		for _, platform := range p.platformsToLock(s.spec) {
			targets = append(targets, &target{source: s, platform: platform, listPackages: true})
		}
	}
	b, err := p.newBuilder()
	if err != nil {
		return nil, err
	}
	// A cached step may hold versions that the archive has dropped, and their lock would be of no
	// use.
	b.refresh = true
	if err := b.solve(ctx, targets); err != nil {
		return nil, err
	}
	var paths []string
	for _, s := range p.sources {
		var locked []lockfile.Platform
		for _, t := range targetsOf(s, targets) {
			platform, err := t.lock()
			if err != nil {
				return nil, err
			}
			locked = append(locked, platform)
		}
		if err := lockfile.New(s.spec, locked).Write(); err != nil {
			return nil, err
		}
		paths = append(paths, lockfile.Path(s.spec))
	}
	return paths, nil
}

// platformsToLock returns the platforms that were asked for, or else those of the existing lock.
func (p *Plan) platformsToLock(s *spec.Spec) []v1.Platform {
	if earlier, err := lockfile.Read(lockfile.Path(s)); err == nil && len(p.options.Platforms) == 0 {
		if list, err := parsePlatforms(earlier.PlatformNames()); err == nil {
			return list
		}
	}
	return p.platforms
}
