package keeper

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/policyfile"
)

func TestABearerTokenFromACommandIsFetchedAnewOnceRefused(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		token, _ := strings.CutPrefix(req.Header.Get("Authorization"), "Bearer ")
		req.SetBasicAuth(upstream.User, token)
		next.ServeHTTP(w, req)
	})
	r := start(t, testConfig(t, policyfile.Repository{
		URL:        host.HTTP(app),
		Credential: policyfile.Credential{Command: &policyfile.Command{"cat", host.PasswordFile}, Scheme: "bearer"},
	}), testDependencies())

	require.NoError(t, os.WriteFile(host.PasswordFile, []byte("revoked"), 0o600))
	require.Contains(t, r.gitFails("/", "ls-remote", host.HTTP(app)), "refuses the keeper's credential")
	require.NoError(t, os.WriteFile(host.PasswordFile, []byte(upstream.Password), 0o600))
	dir := r.clone(host.HTTP(app))
	tip := r.commit(dir, "a", "a")
	writeHook(t, host.Dir(app), "pre-receive", "echo 'token "+upstream.Password+"'")
	require.Contains(t, r.git(dir, "push", "origin", "HEAD:refs/cdx/a"), "token ****")
	require.Equal(t, tip, host.Ref(t, app, "refs/cdx/a"))
}

func TestATokenThatTheForgesAPIRefusesIsFetchedAnew(t *testing.T) {
	forge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer renewed" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, `{"number": 1, "head": {"sha": "abc1"}, "check_runs": [], "statuses": []}`)
	}))
	defer forge.Close()
	token := filepath.Join(t.TempDir(), "token")
	r := start(t, testConfig(t, policyfile.Repository{
		URL: forge.URL + "/acme/app", Forge: "github", API: forge.URL + "/api/v3",
		Credential: policyfile.Credential{Command: &policyfile.Command{"cat", token}},
	}), testDependencies())
	ask := func(secret string) int {
		require.NoError(t, os.WriteFile(token, []byte(secret), 0o600))
		w := httptest.NewRecorder()
		r.keeper.serveForge(w, httptest.NewRequest(http.MethodPost, "/forge/pr/checks",
			strings.NewReader(`{"remote": "`+forge.URL+`/acme/app", "number": 1}`)))
		return w.Code
	}
	require.Equal(t, http.StatusBadGateway, ask("revoked"))
	require.Equal(t, http.StatusOK, ask("renewed"))
}

func TestATokenThatAServiceRefusesIsFetchedAnew(t *testing.T) {
	token := filepath.Join(t.TempDir(), "token")
	a := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer renewed" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}, func(_ *api, file *policyfile.File, _ *dependencies) {
		file.Services[0].Credential = policyfile.Credential{Command: &policyfile.Command{"cat", token}}
	})
	ask := func(secret string) int {
		require.NoError(t, os.WriteFile(token, []byte(secret), 0o600))
		status, _ := a.send("GET", "/v1/models", "")
		return status
	}
	require.Equal(t, http.StatusUnauthorized, ask("revoked"))
	require.Equal(t, http.StatusOK, ask("renewed"))
}
