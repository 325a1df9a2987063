package keeper

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/shim/policyfile"
)

func TestExecFindsAShortCredentialOnlyAsAWholeValue(t *testing.T) {
	t.Setenv("SHORT", "test")
	t.Setenv("LONG", "made-up-key")
	config, deps := testConfig(t), testDependencies()
	config.Policy.Services = []policyfile.Service{
		{URL: "https://a.example.com/", Credential: policyfile.Credential{Env: "SHORT"}},
		{URL: "https://b.example.com/", Credential: policyfile.Credential{Env: "LONG"}},
	}
	// No entrypoint takes the command, so one that passes the check ends in this timeout.
	deps.headerTimeout = 0
	k, err := newKeeper(config, deps)
	require.NoError(t, err)
	defer k.Close()

	const refused, passed = "holds a credential", "does not answer"
	for text, want := range map[string]string{
		"pytest": passed, "make test": passed, "test": refused, "made-up-key": refused, "Bearer made-up-key": refused,
	} {
		assert.ErrorContains(t, k.Exec(nil, stream.Command{Argv: []string{"echo", text}}), want, text)
		assert.ErrorContains(t, k.Exec(nil, stream.Command{Argv: []string{"true"}, Env: []string{"A=" + text}}), want, text)
	}
}
