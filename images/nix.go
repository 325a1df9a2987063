package images

import (
	"context"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/graph"
	"github.com/imgtool/imgtool/images/internal/nix"
)

// realise makes the layers of a target's Nix closure, by stage name.
func (b *builder) realise(ctx context.Context, t *target, base v1.Image) (map[string]graph.Closure, error) {
	closures := map[string]graph.Closure{}
	if !t.spec.UsesNix() {
		return closures, nil
	}
	below, err := base.Layers()
	if err != nil {
		return nil, err
	}
	request := nix.Request{
		Spec: t.spec, Platform: t.platform, BaseLayers: len(below),
		Cache: b.cache, Reader: b.reader, Origin: Origin, Progress: b.options.Progress,
	}
	if t.locked != nil {
		request.Pins = t.locked.NixPins()
	}
	if t.nix, err = nix.Layers(ctx, request); err != nil {
		return nil, err
	}
	if t.locked != nil {
		if err := t.locked.VerifyNix(t.nix); err != nil {
			return nil, fmt.Errorf("%s: %w", t.spec.Name, err)
		}
	}
	for stage, addition := range t.nix.Additions {
		closures[stage] = graph.Closure(addition)
	}
	return closures, nil
}

// storePaths lists a target's closure, if it has one.
func (t *target) storePaths() []nix.Path {
	if t.nix == nil {
		return nil
	}
	return t.nix.Paths
}
