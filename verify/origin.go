package verify

import (
	"context"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/release"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const (
	checkOrigin = "gate-origin"
	checkSame   = "gate-same"
)

// gateOrigin says why the gate layer can be believed, since a label is only the image's own word.
func (o Options) gateOrigin(ctx context.Context, image ImageReport, launched []Result) Result {
	if image.Gate == "" {
		return check.NotChecked(checkOrigin, "the image has no gate layer", "")
	}
	if earlier, found := release.OfGate(image.architecture, image.Gate); found {
		return earlierGate(earlier, image)
	}
	if slices.ContainsFunc(o.Gates, func(pin v1.Hash) bool { return pin.String() == image.Gate || pin.String() == image.gateLayer.Digest }) {
		return check.Passed(checkOrigin, "the gate layer is pinned by --gate")
	}
	reason := "the gate layer is neither this imgtool's own, an earlier release's nor pinned"
	if own, err := release.OwnGate(ctx, image.architecture); err != nil {
		reason = fmt.Sprintf("the gate layer is not pinned, and this imgtool's own is not at hand (%v)", err)
	} else if own == image.Gate {
		return check.Passed(checkOrigin, "the gate layer is this imgtool's own")
	}
	remedy := "if you trust it, pass --gate " + image.Gate + "; to upgrade it, run imgtool harden on the image"
	result := check.NotChecked(checkOrigin, reason, remedy)
	if len(launched) > 0 && slices.Contains([]Status{Pass, Warn}, worst(launched)) {
		result = check.Warned(checkOrigin, reason+", so only the masked launches speak for it", remedy)
	}
	result.Path, result.Layer = gate.Dir, image.gateLayer
	return result
}

// earlierGate passes an earlier release's gate, unless the image's policy is too new for it.
func earlierGate(earlier release.Release, image ImageReport) Result {
	if image.Policy != nil {
		if err := earlier.Features.Require(features.Of(image.Policy.Encode())); err != nil {
			result := check.Failed(checkOrigin, err.Error(), features.Remedy)
			result.Path, result.Layer = gate.Dir, image.gateLayer
			return result
		}
	}
	return check.Passed(checkOrigin, "the gate layer is that of imgtool's release %d", earlier.Number)
}

// compareGates holds each image's gate against those of the other images of its architecture.
func compareGates(images []ImageReport) {
	byArchitecture := map[string][]*ImageReport{}
	for i, image := range images {
		if image.Gate != "" {
			byArchitecture[image.architecture] = append(byArchitecture[image.architecture], &images[i])
		}
	}
	for architecture, peers := range byArchitecture {
		if len(peers) == 1 {
			continue
		}
		for _, image := range peers {
			result := check.Passed(checkSame, "all %d images with a gate for %s have the same one", len(peers), architecture)
			if i := slices.IndexFunc(peers, func(peer *ImageReport) bool { return peer.Gate != image.Gate }); i >= 0 {
				result = check.Failed(checkSame, fmt.Sprintf("the gate layer is %s, and %s has %s", image.Gate, peers[i].Name, peers[i].Gate),
					"run one imgtool's harden on all of them, or verify them one at a time")
				result.Path, result.Layer = gate.Dir, image.gateLayer
			}
			after := slices.IndexFunc(image.Checks, func(r Result) bool { return r.Name == checkOrigin })
			image.Checks = slices.Insert(image.Checks, after+1, result)
		}
	}
}
