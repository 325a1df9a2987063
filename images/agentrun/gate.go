package agentrun

import (
	"context"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/needs"
	"github.com/imgtool/imgtool/internal/release"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// checkGate refuses a policy that the image's gate can't enforce, and warns of an unknown gate. It
// goes by the gate's label, which verification has compared with the layer.
func checkGate(ctx context.Context, config *v1.ConfigFile, file *policyfile.File, baked policy.Policy) (warnings []string, err error) {
	diffID := config.Config.Labels[layers.LabelGate]
	offered := features.Current
	if earlier, found := release.OfGate(config.Architecture, diffID); found {
		offered = earlier.Features
	} else if own, err := release.OwnGate(ctx, config.Architecture); err != nil || own != diffID {
		// Verification has seen it start under its own policy, and no more is known of it.
		offered = slices.Concat(features.Release1, features.Of(baked.Encode()))
		warnings = append(warnings, fmt.Sprintf("the image's gate, %s, is unknown to this imgtool, "+
			"so only the keeper's rules are sure to hold; %s", diffID, features.Remedy))
	}
	if err := offered.Require(needs.Of(file)); err != nil {
		return nil, fmt.Errorf("%w; %s", err, features.Remedy)
	}
	return warnings, nil
}
