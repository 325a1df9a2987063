package keeper

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testgitea"
	"github.com/imgtool/imgtool/ci/upstream"
)

func TestGiteaBehindAStockSSHD(t *testing.T) {
	testenv.Need(t, "git-lfs", "setpriv")
	t.Parallel()
	gitea := testgitea.Start(t, "[server]\nDISABLE_SSH = false\nSSH_CREATE_AUTHORIZED_KEYS_FILE = false\n")
	name, host := gitea.Create(t), upstream.Start(t)

	// This is the command that Gitea puts into authorized_keys for its first key.
	serve := fmt.Sprintf("env HOME=%s USER=%s %s --config %s serv key-1",
		filepath.Dir(gitea.Config), gitea.Account.Username, gitea.Binary, gitea.Config)
	if os.Geteuid() == 0 {
		serve = fmt.Sprintf("setpriv --reuid %s --regid %s --clear-groups %s", gitea.Account.Uid, gitea.Account.Gid, serve)
	}
	server := strings.TrimSuffix(host.SSH(t, app, "ForceCommand cd / && "+serve), host.Dir(app))
	key, err := os.ReadFile(host.KeyFile + ".pub")
	require.NoError(t, err)
	gitea.API(t, http.MethodPost, "/user/keys", map[string]string{"title": "keeper", "key": string(key)}, nil)

	address, missing := server+"/"+name+".git", server+"/acme/missing.git"
	r := start(t, testConfig(t, entry(host, address), entry(host, missing)), testDependencies())
	require.Contains(t, r.gitFails("/", "ls-remote", missing), "Cannot find repository")

	r.git("/", "lfs", "install", "--skip-repo")
	dir := r.clone(address)
	r.git(dir, "lfs", "track", "*.bin")
	r.commit(dir, "a.bin", "first")
	r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")
	r.commit(dir, "a.bin", "second")
	r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")
	require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:main"), "[rule push-protected]")
	content, err := os.ReadFile(filepath.Join(r.clone(address, "-b", "wip/a"), "a.bin"))
	require.NoError(t, err)
	require.Equal(t, "second", string(content))

	// The owner takes a lock, which the agent sees and can't remove.
	login := "//x-access-token:" + gitea.Token(t, "write:repository") + "@"
	upstream.Git(t, dir, "-c", "lfs.url="+strings.Replace(gitea.URL, "//", login, 1)+"/"+name+".git/info/lfs", "lfs", "lock", "a.bin")
	require.Contains(t, r.gitFails(dir, "lfs", "unlock", "a.bin"), "creates and removes no lock")
	require.Contains(t, r.git(dir, "lfs", "locks"), "a.bin")
	require.Contains(t, r.git(dir, "lfs", "locks", "--verify"), "O a.bin")
}
