package keeper

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/policyfile"
)

func TestADirectCallOfTheAPINamesTheCommandToUse(t *testing.T) {
	a := startAPI(t, tellKey, func(a *api, file *policyfile.File, _ *dependencies) {
		file.Repositories = []policyfile.Repository{{
			URL: "https://git.example.com/acme/app", Credential: file.Services[0].Credential, Forge: "github", API: a.origin + "/api/v3",
		}}
		file.Services = nil
	})
	for _, path := range []string{"/api/graphql", "/api/v3/repos/acme/app/pulls/1/merge"} {
		status, body := a.send("POST", path, "")
		require.Equal(t, http.StatusForbidden, status)
		require.Regexp(t, `^{"message":".*use deny-gate pr create`, body)
	}
	_, body := a.send("GET", "/acme/app/raw/main/file", "")
	require.Contains(t, body, "egress.allow")
	require.Subset(t, a.env, []string{"GH_TOKEN=held-by-the-deny-gate-keeper", "GH_HOST=git.example.com"})
}

func TestAWayToTheForgeAroundTheRulesGetsOneWarning(t *testing.T) {
	t.Setenv("KEY", "made-up-key")
	for entry, warnings := range map[string]int{
		"github.com:443": 1, "github.com:22": 1, "*.github.com:443": 1, "https://api.github.com/repos/": 1,
		"codeload.github.com:443": 0, "https://npm.pkg.github.com": 0,
		"https://git.example.com/api/v4/": 1, "https://git.example.com/api/packages/": 0,
	} {
		var notices strings.Builder
		config := testConfig(t, policyfile.Repository{URL: "https://github.com/a/b"}, policyfile.Repository{URL: "https://github.com/a/c"},
			policyfile.Repository{URL: "https://git.example.com/a/b"})
		if config.Notices = &notices; strings.Contains(entry, "://") {
			config.Policy.Services = []policyfile.Service{{URL: entry, Credential: policyfile.Credential{Env: "KEY"}}}
		} else {
			config.Policy.Egress.Allow = []string{entry}
		}
		k, err := newKeeper(config, testDependencies())
		require.NoError(t, err)
		require.NoError(t, k.Close())
		require.Equal(t, warnings, strings.Count(notices.String(), "warning: "), entry)
	}
}
