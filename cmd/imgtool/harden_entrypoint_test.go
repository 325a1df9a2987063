package main_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
)

// activating has an environment with a git of its own, which its entrypoint and its bash.bashrc activate
// through another file. As in many images, the entrypoint also looks at its first argument.
const activating = `s opt/env/bin/git /usr/bin/git | f opt/env/activate PATH=/opt/env/bin:$PATH | f home/agent/.bashrc . /opt/env/activate` +
	` | f start #!/bin/sh
. /opt/env/activate
[ "$1" != greet ] || set -- echo hello
exec "$@"`

func withEntrypoint(t *testing.T, image v1.Image, args ...string) v1.Image {
	t.Helper()
	return testimage.WithConfig(t, image, func(c *v1.ConfigFile) { c.Config.Entrypoint = append(c.Config.Entrypoint, args...) })
}

func TestAnEntrypointThatBypassesTheGateFailsUntilItIsHardened(t *testing.T) {
	t.Parallel()
	testenv.Engine(t, "runc")
	bypassed := saveLayout(t, withEntrypoint(t, testimage.WithLayer(t, testimage.Gated(t), activating), "/start"))
	out, _ := imgtoolExits(t, 1, "verify", "--engine", "runc", bypassed)
	assert.Regexp(t, `FAIL +launch-entrypoint`, out)
	assert.Regexp(t, `FAIL +launch-interactive-shell`, out)
	out, _ = imgtoolExits(t, 1, "verify", "--static", "--strict", bypassed)
	assert.Regexp(t, `FAIL +entrypoint +/start runs code`, out)
	assert.Regexp(t, `FAIL +login-shell +/home/agent/.bashrc runs code`, out)

	mended := filepath.Join(t.TempDir(), "mended")
	imgtoolExits(t, 0, "harden", bypassed, "--to", mended)
	imgtoolExits(t, 0, "verify", "--static", "--strict", mended)
	imgtoolExits(t, 0, "verify", "--engine", "runc", "--strict", mended)
	imgtoolExits(t, 86, "run", mended, "--engine", "runc", "--", "git", "push", "/nowhere", "HEAD:refs/heads/main")
	out, _ = imgtoolExits(t, 0, "run", mended, "--engine", "runc", "--", "greet")
	assert.Equal(t, "hello\n", out)
}

func TestAnEntrypointThatCannotBeReadIsLaunched(t *testing.T) {
	t.Parallel()
	testenv.Engine(t, "runc")
	image := saveLayout(t, withEntrypoint(t, testimage.Gated(t), "busybox", "env", "PATH=/usr/bin"))
	_, errs := imgtoolExits(t, 1, "run", image, "--engine", "runc", "--", "true")
	assert.Regexp(t, `FAIL +launch-entrypoint`, errs)
}

func TestAHardenedImageStillWorks(t *testing.T) {
	testenv.Need(t, "tini")
	tini, err := exec.LookPath("tini")
	require.NoError(t, err)
	var files testimage.Files
	files.Program(t, tini, "/usr/bin/tini")
	layer, err := layers.FromEntries(files.Entries)
	require.NoError(t, err)
	image, err := layers.Append(testimage.Plain(t), layer, "tini")
	require.NoError(t, err)
	image = testimage.WithLayer(t, image, "f etc/group mode=0644 agent:x:1000:\nvideo:x:44:agent\n"+
		" | d app | f app/main mode=0644 old | f app/.git/HEAD mode=0644 ref: refs/heads/main\n | d app/.git/objects | d app/.git/refs")
	image = testimage.WithConfig(t, image, func(c *v1.ConfigFile) {
		c.Config.WorkingDir, c.Config.Entrypoint = "/app", []string{"tini", "--"}
	})
	gated := filepath.Join(t.TempDir(), "gated")
	imgtoolExits(t, 0, "harden", saveLayout(t, image), "--to", gated, "--user", "agent")
	const script = `git add main; git -c user.name=A -c user.email=a@example.com commit -qm one; echo new >main; git reset -q --hard
		git clone -q . $XDG_CACHE_HOME/tool; git -C $XDG_CACHE_HOME/tool reset -q --hard; echo $(cat main) $(id -G)`
	for _, engine := range []string{"runc", "podman", "docker"} {
		t.Run(engine, func(t *testing.T) {
			testenv.Engine(t, engine)
			out, errs := imgtoolExits(t, 0, "run", gated, "--engine", engine, "--", "bash", "-ec", script)
			assert.Equal(t, "old 1000 44\n", out)
			assert.NotContains(t, errs, "Tini")
		})
	}
}
