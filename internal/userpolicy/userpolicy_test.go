package userpolicy_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/internal/userpolicy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

func newCheckout(t *testing.T, remote string) string {
	folder := t.TempDir() + "/my \"app\"\nagent: x"
	upstream.Git(t, "", "init", "-q", folder)
	if remote != "" {
		upstream.Git(t, folder, "remote", "add", "fork", "https://example.org/fork.git")
		upstream.Git(t, folder, "remote", "add", "origin", remote)
	}
	return folder
}

func TestInitWritesAPolicyThatLoads(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	for _, c := range []struct{ remote, flag, url, forge, token string }{
		{"git@github.com:acme/app.git", "", "https://github.com/acme/app.git", "github", "GH_TOKEN"},
		{"ssh://git@ssh.github.com:443/acme/app", "", "https://github.com/acme/app", "github", "GH_TOKEN"},
		{"https://me:s3cret@gitlab.example.com/a/b/app.git", "", "https://gitlab.example.com/a/b/app.git", "gitlab", "GITLAB_TOKEN"},
		{"http://git.example.com:3000/acme/app.git", "gitea", "http://git.example.com:3000/acme/app.git", "gitea", "GITEA_TOKEN"},
		{"https://org@git.example.com/My%20Project/_git/app", "", "https://git.example.com/My%20Project/_git/app", "", "GIT_TOKEN"},
		// A token for GitHub must not go to a host that is only named like it.
		{"https://github.example.com/acme/app", "", "https://github.example.com/acme/app", "github", "GH_ENTERPRISE_TOKEN"},
		{"git@github.com-work:acme/app.git", "", "git@github.com-work:acme/app.git", "", ""},
		{"git@git.example.com:acme/app.git", "", "git@git.example.com:acme/app.git", "", ""},
		{"ssh://git@git.example.com:2222/acme/app.git", "", "ssh://git@git.example.com:2222/acme/app.git", "", ""},
	} {
		w, err := userpolicy.Init(t.Context(), newCheckout(t, c.remote), "codex", c.flag)
		require.NoError(t, err)
		file, err := policyfile.Load(w.Path)
		require.NoError(t, err)
		require.Equal(t, "codex", file.Agent)
		r := file.Repositories[0]
		require.Equal(t, []string{c.url, c.forge, c.token}, []string{r.URL, r.Forge, r.Credential.Env})
	}
	w, err := userpolicy.Init(t.Context(), newCheckout(t, ""), "", "")
	require.NoError(t, err)
	file, err := policyfile.Load(w.Path)
	require.NoError(t, err)
	require.Empty(t, file.Repositories)
	require.Empty(t, file.Agent)
}

func TestAPolicyBelongsToAPlace(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	const remote = "https://git.example.com/acme/app.git"
	app := newCheckout(t, remote)
	w, err := userpolicy.Init(t.Context(), app, "", "")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(w.Path, []byte("# edited"), 0o600))
	again, err := userpolicy.Init(t.Context(), app+"/.git", "claude", "")
	require.NoError(t, err)
	require.Equal(t, userpolicy.Written{Path: w.Path, Existed: true}, again)
	text, err := os.ReadFile(w.Path)
	require.NoError(t, err)
	require.Equal(t, "# edited", string(text))

	worktree := t.TempDir()
	upstream.Git(t, app, "commit", "-q", "--allow-empty", "-m", "one")
	upstream.Git(t, app, "worktree", "add", "-q", "--detach", worktree)
	upstream.Git(t, app, "init", "-q", "nested")
	for folder, want := range map[string]string{app: w.Path, worktree: w.Path, app + "/nested": "", newCheckout(t, remote): "", t.TempDir(): ""} {
		got, err := userpolicy.Find(folder)
		require.NoError(t, err)
		require.Equal(t, want, got, folder)
	}
}

func TestAPolicyInsideTheCheckoutIsRefused(t *testing.T) {
	config, app := t.TempDir(), newCheckout(t, "")
	t.Setenv("XDG_CONFIG_HOME", config)
	_, err := userpolicy.Init(t.Context(), app, "", "")
	require.NoError(t, err)
	require.NoError(t, os.Rename(config+"/imgtool", app+"/imgtool"))
	require.NoError(t, os.Symlink(app+"/imgtool", config+"/imgtool"))
	_, err = userpolicy.Find(app)
	require.ErrorContains(t, err, "is inside the checkout")

	t.Setenv("XDG_CONFIG_HOME", app+"/.config")
	_, err = userpolicy.Init(t.Context(), app, "", "")
	require.ErrorContains(t, err, "is inside the checkout")
}
