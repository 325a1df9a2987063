package agentrun

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/needs"
	"github.com/imgtool/imgtool/internal/release"
	"github.com/imgtool/imgtool/layers"
)

// checkGate refuses a run that the image's gate can't serve, and warns of an unknown gate. It goes by
// the gate's label, which verification has compared with the layer.
func (s *session) checkGate(ctx context.Context, config *v1.ConfigFile) error {
	diffID := config.Config.Labels[layers.LabelGate]
	s.offered = features.Current
	if earlier, found := release.OfGate(config.Architecture, diffID); found {
		s.offered = earlier.Features
	} else if own, err := release.OwnGate(ctx, config.Architecture); err != nil || own != diffID {
		// Verification has seen it start under its own policy, and no more is known of it.
		s.offered = slices.Concat(features.Release1, features.Of(s.baked.Encode()))
		s.warnings = append(s.warnings, fmt.Sprintf("the image's gate, %s, is unknown to this imgtool, "+
			"so only the keeper's rules are sure to hold; %s", diffID, features.Remedy))
	}
	switch err := s.offered.Require(needs.Of(s.file)); {
	case err != nil:
		return fmt.Errorf("%w; %s", err, features.Remedy)
	case len(s.ports) > 0 && !slices.Contains(s.offered, features.Publish):
		return errors.New("the image's gate can't publish a port; " + features.Remedy)
	case s.file.Agent != "" && !slices.Contains(s.offered, features.Home):
		return errors.New("the image's gate can't set a built-in agent up; " + features.Remedy)
	}
	return nil
}
