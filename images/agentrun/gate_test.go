package agentrun

import (
	"os"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/release"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/policy"
)

func TestAPolicyThatTheGateCantEnforceIsRefused(t *testing.T) {
	t.Setenv("KEY", "made up")
	enter(t)
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		Architecture: "amd64", Config: v1.Config{Labels: map[string]string{layers.LabelGate: release.Earlier[0].Gates["amd64"]}},
	})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("policy.yaml", []byte(`services: [{url: "https://api.example.com", credential: {env: KEY}}]
repositories: [{url: "https://git.example.com/acme/app", forge: gitea, credential: {env: KEY}}]`), 0o600))
	plan, err := NewPlan(Options{Policy: "policy.yaml"})
	require.NoError(t, err)

	_, err = plan.Run(t.Context(), nil, img, policy.Default())
	require.ErrorContains(t, err, "can't enforce the policy's services, repositories.forge; upgrade the gate with imgtool harden")
}

func TestAnEarlierGateGetsNoRunThatItCantServe(t *testing.T) {
	enter(t)
	t.Setenv("ANTHROPIC_API_KEY", "made-up-key")
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		Architecture: "amd64", Config: v1.Config{Labels: map[string]string{layers.LabelGate: release.Earlier[1].Gates["amd64"]}},
	})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("policy.yaml", []byte("files: {writable: [/tmp]}"), 0o600))
	for says, options := range map[string]Options{
		"can't publish a port": {Publish: []string{"80"}}, "can't set a built-in agent up": {Agent: "claude"},
		"can't enforce the policy's files.writable": {Policy: "policy.yaml"},
	} {
		plan, err := NewPlan(options)
		require.NoError(t, err)
		_, err = plan.Run(t.Context(), nil, img, policy.Default())
		require.ErrorContains(t, err, says)
	}
}
