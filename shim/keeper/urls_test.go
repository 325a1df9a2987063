package keeper

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// startNamed returns a keeper for a repository at https://git.example.com:PORT, and that URL.
func startNamed(t *testing.T) (*upstream.Host, *fixture, string) {
	t.Helper()
	host := upstream.Start(t)
	host.Create(t, app)
	address := strings.Replace(host.HTTPS(app), "127.0.0.1", "git.example.com", 1)
	deps := testDependencies()
	deps.lookup = resolveToLoopback
	config := testConfig(t, entry(host, address))
	config.Policy.Egress.Allow = []string{strings.Split(host.HTTPS(app), "/")[2]} // the LFS storage
	return host, start(t, config, deps), address
}

func TestEachSpellingReachesTheRepositoryAndStaysAsItIs(t *testing.T) {
	host, r, address := startNamed(t)
	require.NotContains(t, strings.Join(r.env, "\n"), "GIT_CONFIG_COUNT")
	dir := r.clone(address)
	for _, spelling := range []string{
		address, strings.Replace(address, "://", "://org@", 1), "https://GIT.example.com/Acme/App/",
		"http://git.example.com/acme/app", "git@git.example.com:acme/app.git", "org-1@git.example.com:/acme/app",
		"ssh://git@git.example.com:2222/acme/app.git", "git+ssh://git.example.com/acme/app",
	} {
		r.git(dir, "remote", "set-url", "origin", spelling)
		require.Contains(t, r.git(dir, "remote", "-v"), "origin\t"+spelling+" (push)")
		tip := r.commit(dir, "file", spelling)
		r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")
		require.Equal(t, tip, host.Ref(t, app, "refs/heads/wip/a"), spelling)
		require.Contains(t, r.git(dir, "ls-remote"), tip, spelling)
		require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:main"), "[rule push-protected]", spelling)
	}
}

func TestLFSWorksOverBothSpellings(t *testing.T) {
	testenv.Need(t, "git-lfs")
	_, r, address := startNamed(t)
	r.git("/", "lfs", "install", "--skip-repo")
	for lane, spelling := range map[string]string{"wip/https": address, "wip/ssh": "git@git.example.com:acme/app.git"} {
		dir, content := r.clone(spelling), randomBytes(1<<10)
		r.git(dir, "lfs", "track", "*.bin")
		r.commit(dir, "model.bin", content)
		r.git(dir, "push", "origin", "HEAD:refs/heads/"+lane)
		body, err := os.ReadFile(filepath.Join(r.clone(spelling, "--branch", lane), "model.bin"))
		require.NoError(t, err)
		require.Equal(t, content, string(body))
	}
}

func TestAnUnlistedRepositoryIsToldWhereToGo(t *testing.T) {
	_, r, address := startNamed(t)
	// The gate's ssh goes on to the real one, which must not look the host up.
	r.env = append(r.env, "GIT_SSH_COMMAND=ssh -F none -o ProxyCommand=false")
	for _, name := range []string{
		strings.Replace(address, "app", "other", 1), "http://www.example.com/acme/app.git", "git@www.example.com:acme/app.git",
	} {
		out := r.gitFails("/", "ls-remote", name)
		require.Contains(t, out, `add to the policy: repositories: [{url: "`+name+`"}]`)
		require.NotContains(t, out, "egress")
	}
	r.gitFails("/", "ls-remote", "https://www.example.com/acme/app.git")
	require.Equal(t, `repositories: [{url: "https://www.example.com/PATH"}]`, r.last(audit.Fetch).Allow)
}

func TestOtherUsesOfSSHGetTheRealOne(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, "own")
	address := host.SSH(t, "own")
	r := start(t, testConfig(t), testDependencies())
	out, err := r.try("/", "sh", "-c", "ssh -V")
	require.NoError(t, err)
	require.Contains(t, out, "OpenSSH")
	r.env = append(r.env, "GIT_SSH_COMMAND=ssh -F none -i "+host.KeyFile+" -o UserKnownHostsFile="+host.KnownHosts)
	require.Equal(t, host.Ref(t, "own", mainRef)+"\t"+mainRef, r.git("/", "ls-remote", address, "main"))
}

func TestAnSSHRemoteLacksTheWebServersPrefix(t *testing.T) {
	config := testConfig(t, policyfile.Repository{URL: "https://h.example/a/app"},
		policyfile.Repository{URL: "https://h.example/gitea/acme/app", API: "https://h.example/gitea/api/v1"},
		policyfile.Repository{URL: "https://h.example/bitbucket/scm/key/app"},
		policyfile.Repository{URL: "https://h.example/a/own"}, policyfile.Repository{URL: "https://h.example/own"})
	routes := start(t, config, testDependencies()).keeper.routes
	for path, entry := range map[string]int{"app": 0, "acme/app": 1, "key/app": 2, "own": 4} {
		require.Same(t, routes.all[entry], routes.lookUp("ssh://git@h.example:2222/"+path), path)
	}
}

func TestTheEntryThatIsSpelledMostAlikeWins(t *testing.T) {
	listed := []string{"https://git.example.com/a/B", "https://git.example.com/a/b", "https://git.example.com:8443/a/b"}
	config := testConfig(t)
	for _, address := range listed {
		config.Policy.Repositories = append(config.Policy.Repositories, policyfile.Repository{URL: address})
	}
	routes := start(t, config, testDependencies()).keeper.routes
	for _, address := range listed {
		require.Equal(t, address, routes.lookUp(address+".git").upstream.URL)
	}
	require.Nil(t, routes.lookUp("https://git.example.com:9443/a/b"))
}
