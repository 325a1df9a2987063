package harden_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/harden"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

func (o outcome) said() string { return strings.Join(o.Notes, "\n") }

func (o outcome) access(name string) tree.Access { return o.files.Resolve(name).File.Access }

func TestANewUserGetsTheWorkingFolderAndTheVolumes(t *testing.T) {
	config := v1.Config{
		WorkingDir: "/app", Volumes: map[string]struct{}{"/git": {}, "data/": {}, "/usr/lib": {}, "/tmp": {}},
		Env: []string{"CARGO_HOME=/usr/local/cargo", "MODEL_CACHE=/app/models", "CONFIG_PATH=/etc/passwd"},
	}
	files := withGit + node + " | d app | d app/src mode=0700 | f app/src/main.js mode=04600 text | h app/same mode=04600 app/src/main.js" +
		" | f secret mode=0600 x | s app/link /secret | d git | d logs | d results | f usr/lib/libc.so x | d tmp mode=01777"
	got := hardened(t, plain(t, files, config), harden.Options{Chown: &[]string{"/results"}})
	for _, name := range []string{"/app", "/app/src", "/app/same", "/git", "/data", "/results"} {
		assert.EqualValues(t, 1000, got.access(name).UID, name)
	}
	assert.Equal(t, tree.Access{Mode: 0o600, UID: 1000, GID: 100}, got.access("/app/src/main.js"))
	assert.Equal(t, "text", got.text(t, "/app/same"))
	assert.Zero(t, got.access("/app/link").UID, "what a link leads to")
	assert.Zero(t, got.access("/usr/lib/libc.so").UID, "the system's files")
	assert.Zero(t, got.access("/tmp").UID, "everyone's")
	assert.Contains(t, got.said(), "can't write /logs, /usr/local/cargo;")

	config.User = "node"
	got = hardened(t, plain(t, files, config), harden.Options{})
	assert.Zero(t, got.access("/app").UID, "the image chose that")
	assert.Contains(t, got.said(), "can't write /app;")
}

func TestFilesThatAreTooLargeToCopyKeepTheirOwner(t *testing.T) {
	testenv.Slow(t, "makes a large layer")
	entries := testimage.Spelled(withGit + " | d app | f app/model")
	entries[len(entries)-1].Body = make([]byte, 129<<20)
	image := testimage.WithConfig(t, testimage.FromEntries(t, entries), func(c *v1.ConfigFile) { c.Config.WorkingDir = "/app" })
	got := hardened(t, image, harden.Options{})
	assert.Zero(t, got.access("/app/model").UID)
	assert.Contains(t, got.said(), "their 129 MiB are too much to copy")
}

func TestTheUserCanPassThroughRootsHomeOnlyIfTheImageLeadsThere(t *testing.T) {
	const files = " | d root mode=0700 | d root/.local mode=0700 | d root/.local/bin | d root/.ssh mode=0700"
	for _, config := range []v1.Config{{Env: []string{"PATH=/root/.local/bin:/usr/bin"}}, {WorkingDir: "/root/app"}} {
		got := hardened(t, plain(t, withGit+files, config), harden.Options{})
		assert.Equal(t, tree.Access{Mode: os.ModeDir | 0o711}, got.access("/root"))
		assert.Equal(t, config.WorkingDir == "", got.access("/root/.local").Mode&1 == 1)
		assert.Equal(t, tree.Access{Mode: os.ModeDir | 0o700}, got.access("/root/.ssh"))
	}
	got := hardened(t, plain(t, withGit+files, v1.Config{Env: []string{"PATH=/root/missing:/usr/bin"}}), harden.Options{})
	assert.Equal(t, tree.Access{Mode: os.ModeDir | 0o700}, got.access("/root"))
}

func TestSupplementaryGroupsStayUnlessTheUserCouldChooseThem(t *testing.T) {
	const groups = " video:x:44:node"
	for _, c := range []struct{ files, user, want, said string }{
		{" | f etc/group" + groups, "node", "1000", ""},
		{" | f etc/group" + groups, "node:100", "1000:100", ""},
		{" | f etc/group uid=1000" + groups, "node", "1000:100", "could choose them by changing /etc/group"},
		{" | f etc/group" + groups + " | f etc/passwd other:x:1000:5::/:\nnode:x:1000:100::/:", "node", "1000:100", "the same UID"},
	} {
		got := hardened(t, plain(t, withGit+node+c.files, v1.Config{User: c.user}), harden.Options{})
		assert.Equal(t, c.want, got.config.User)
		assert.Equal(t, "1000:100", got.Policy.Launch.User)
		assert.Contains(t, got.said(), c.said)
	}
}

func TestARepositoryAsTheWorkingFolderBecomesTheProject(t *testing.T) {
	config := v1.Config{WorkingDir: "/app"}
	assert.Equal(t, "/app", hardened(t, plain(t, withGit+" | d app/.git", config), harden.Options{}).Policy.Git.Project)
	for files, options := range map[string]harden.Options{" | d app": {}, " | d app/.git": {Policy: &policyfile.File{Policy: policy.Default()}}} {
		got := hardened(t, plain(t, withGit+files, config), options)
		assert.Empty(t, got.Policy.Git.Project)
		assert.Contains(t, got.said(), "won't work in the working folder /app")
	}
}

func TestCachesMoveIntoTheWorkspace(t *testing.T) {
	const all, uv = "XDG_CACHE_HOME=/sandbox/workspaces/.cache", "UV_CACHE_DIR=/sandbox/workspaces/.cache/uv"
	for _, c := range []struct{ files, env, want, said string }{
		{"", "A=b", all, ""},
		{" | f home/node/.cache/browser x", "A=b", uv, ""},
		{"", "XDG_CACHE_HOME=/cache", uv, ""},
		{"", "UV_CACHE_DIR=/cache", all, "uv's git dependencies won't work"},
	} {
		got := hardened(t, plain(t, withGit+node+c.files, v1.Config{Env: []string{c.env}}), harden.Options{})
		assert.Subset(t, got.config.Env, []string{c.env, c.want})
		assert.Len(t, got.config.Env, 4, "with PATH and the toolgap file")
		assert.Contains(t, got.said(), c.said)
	}
}

func TestInitsThatExpectToBeTheFirstProcess(t *testing.T) {
	got := hardened(t, plain(t, withGit, v1.Config{Entrypoint: []string{"/usr/bin/tini", "--"}}), harden.Options{})
	assert.Contains(t, got.config.Env, "TINI_SUBREAPER=1")
	assert.Equal(t, []string{gate.Entrypoint, "/usr/bin/tini", "--"}, got.config.Entrypoint)
	for script, said := range map[string]string{
		`exec s6-overlay-suexec "$@"`:  "s6-overlay-suexec won't work if it needs to be PID 1",
		`test "$$" -eq 1 && exec "$@"`: "/start tests whether it is PID 1",
		`exec gosu app "$@"`:           "gosu needs root",
		`exec /lib/systemd/systemd`:    "systemd won't work",
	} {
		got := hardened(t, plain(t, withGit+" | f start #!/bin/sh\n"+script, v1.Config{Entrypoint: []string{"/start"}}), harden.Options{})
		assert.Contains(t, got.said(), said)
	}
}

func TestScriptsThatAnEntrypointNamesAreMendedToo(t *testing.T) {
	const files = " | f opt/rc PATH=/usr/bin | f opt/env PATH=/usr/bin | f opt/home/.bashrc PATH=/usr/bin; [ -t 0 ] && return\nf() { return; }" +
		" | d app/.git | f app/start export HOME=/opt/home BASH_ENV=/opt/env PATH; exec \"$@\""
	got := hardened(t, plain(t, withGit+files, v1.Config{Entrypoint: []string{"/app/start"}}), harden.Options{})
	assert.Equal(t, "PATH=/usr/bin\n. "+gate.Profile+"\n", got.text(t, "/opt/env"))
	assert.Equal(t, "PATH=/usr/bin; [ -t 0 ] && eval '. "+gate.Profile+";' return\nf() { return; }\n. "+gate.Profile+"\n", got.text(t, "/opt/home/.bashrc"))
	assert.Contains(t, got.said(), "the repository /app may now show /app/start as changed")

	got = hardened(t, plain(t, withGit+files, v1.Config{Cmd: []string{"bash", "--rcfile", "/opt/rc", "-i"}}), harden.Options{})
	assert.Equal(t, "PATH=/usr/bin\n. "+gate.Profile+"\n", got.text(t, "/opt/rc"))
}

func TestScriptsThatRunUnseenCodeEndWithTheGatesScript(t *testing.T) {
	got := hardened(t, plain(t, withGit+node+" | f etc/bash.bashrc . /opt/env.sh | f opt/env.sh : | f home/node/.zshrc eval \"$(mise activate)\"", v1.Config{}), harden.Options{})
	for _, name := range []string{"/etc/bash.bashrc", "/home/node/.zshrc"} {
		assert.True(t, strings.HasSuffix(got.text(t, name), "\n. "+gate.Profile+"\n"), name)
	}
}

// withRawConfig is an image whose config has fields that v1.ConfigFile lacks.
type withRawConfig struct {
	v1.Image
	raw []byte
}

func (i withRawConfig) RawConfigFile() ([]byte, error)      { return i.raw, nil }
func (i withRawConfig) ConfigFile() (*v1.ConfigFile, error) { return partial.ConfigFile(i) }

func TestConfigFieldsThatTheLibraryLacksStay(t *testing.T) {
	image := plain(t, withGit, v1.Config{})
	raw, err := image.RawConfigFile()
	require.NoError(t, err)
	const own = `"config":{"StopTimeout":90,"Healthcheck":{"Test":["CMD","true"],"StartInterval":9007199254740993},"entrypoint":["/start"],"user":"0"}`
	image = withRawConfig{image, []byte(strings.Replace(string(raw), `"config":{}`, own, 1))}
	gateLayer, err := layers.FromEntries(nil)
	require.NoError(t, err)
	injected, err := layers.Inject(image, gateLayer, policy.Default())
	require.NoError(t, err)
	for _, got := range []v1.Image{hardened(t, image, harden.Options{}).Image, injected} {
		require.NoError(t, validate.Image(got, validate.Fast))
		raw, err := got.RawConfigFile()
		require.NoError(t, err)
		var file struct{ Config map[string]json.RawMessage }
		require.NoError(t, json.Unmarshal(raw, &file))
		assert.Equal(t, "90", string(file.Config["StopTimeout"]))
		assert.Contains(t, string(file.Config["Healthcheck"]), `"StartInterval":9007199254740993`)
		assert.NotContains(t, file.Config, "entrypoint", "an engine would take it for the Entrypoint")
	}
}
