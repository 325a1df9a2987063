package agentrun

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/release"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/policy"
)

// Every real release enforces every key, so a made-up one stands for a gate that a key is newer
// than.
func TestAPolicyThatTheGateCantEnforceIsRefused(t *testing.T) {
	enter(t)
	released := release.Earlier
	t.Cleanup(func() { release.Earlier = released })
	release.Earlier = []release.Release{{Gates: map[string]string{"amd64": "sha256:old"}, Features: features.Release1[1:]}}
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		Architecture: "amd64", Config: v1.Config{Labels: map[string]string{layers.LabelGate: "sha256:old"}},
	})
	require.NoError(t, err)
	plan, err := NewPlan(Options{})
	require.NoError(t, err)

	_, err = plan.Run(t.Context(), nil, img, policy.Default())
	require.ErrorContains(t, err, "can't enforce the policy's egress.allow; upgrade the gate with imgtool harden")
}
