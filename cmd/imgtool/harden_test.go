package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
)

// minimalImage returns an image of busybox and git that runs as root. It has no /usr, /etc or
// /tmp, and git is not on PATH.
func minimalImage(t *testing.T) v1.Image {
	t.Helper()
	testenv.Need(t, "git", "busybox", "ldd")
	var files testimage.Files
	files.Program(t, "/bin/busybox", "/bin/busybox")
	files.Program(t, "/usr/bin/git", "/tools/git/bin/git")
	files.Symlink("/bin/sh", "busybox")
	var entries []layers.Entry
	for _, entry := range files.Entries {
		if entry.Name = strings.TrimPrefix(entry.Name, "usr/"); entry.Name != "usr" {
			entries = append(entries, entry)
		}
	}
	return testimage.WithConfig(t, testimage.FromEntries(t, entries), func(c *v1.ConfigFile) {
		c.Config = v1.Config{Env: []string{"PATH=/bin"}, Entrypoint: []string{"/bin/sh", "-c"}, Cmd: []string{
			`cd /sandbox/workspaces && git init -q a && echo >"$HOME/file" && busybox id -un && git push origin HEAD:refs/heads/main`,
		}}
	})
}

func TestHardenedImagesLoadAndRun(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "gated.tar")
	_, notes := imgtoolExits(t, 0, "harden", saveLayout(t, minimalImage(t)), "--to", "docker-archive:"+archive+":example.com/gated:1")
	require.Contains(t, notes, "ran as root, and now runs as user 1000:1000")
	require.Contains(t, notes, "the real git is /tools/git/bin/git")
	for _, engine := range []string{"podman", "docker"} {
		t.Run(engine, func(t *testing.T) {
			testenv.Engine(t, engine)
			out, err := exec.Command(engine, "load", "-i", archive).CombinedOutput()
			require.NoError(t, err, "%s", out)
			run := exec.Command(engine, "run", "--rm", "--pull", "never", "--network", "none", "example.com/gated:1")
			out, _ = run.CombinedOutput()
			require.Equal(t, 86, run.ProcessState.ExitCode(), "%s", out)
			require.Contains(t, string(out), "agent\n")
		})
	}
	t.Run("masked launches", func(t *testing.T) {
		testenv.Engine(t, "runc")
		imgtoolExits(t, 0, "verify", "--strict", archive)
	})
}

// stubImage returns an image whose only file is a git that can't run.
func stubImage(t *testing.T, architecture string, env ...string) v1.Image {
	t.Helper()
	image := testimage.FromEntries(t, testimage.Spelled("f usr/bin/git "+testimage.Program(architecture, "git")))
	return testimage.WithConfig(t, image, func(c *v1.ConfigFile) { c.Architecture, c.Config.Env = architecture, env })
}

func TestHardenAnIndexInARegistry(t *testing.T) {
	to := "docker://" + testenv.Registry(t, "a password") + "/gated:1"
	source := saveLayout(t, stubImage(t, "amd64"), stubImage(t, "s390x"), stubImage(t, "arm64"))
	first, notes := imgtoolExits(t, 0, "harden", source, "--to", to)
	require.Contains(t, notes, "(linux/s390x): left out")
	second, _ := imgtoolExits(t, 0, "harden", to, "--to", to)
	require.Equal(t, first, second)

	out, _ := imgtoolExits(t, 0, "verify", "--static", "--strict", to)
	require.Regexp(t, `(?s)\(linux/amd64\) holds.*\(linux/arm64\) holds`, out)
	out, _ = imgtoolExits(t, 0, "verify", "--static", "--platform", "linux/arm64", to)
	require.NotContains(t, out, "amd64")
}

func TestHardenLeavesTheDestinationAloneWhenItRefuses(t *testing.T) {
	t.Parallel()
	to := saveLayout(t, stubImage(t, runtime.GOARCH))
	before, err := os.ReadFile(filepath.Join(to, "index.json"))
	require.NoError(t, err)
	for _, c := range []struct {
		code int
		want string
		args []string
	}{
		{1, "has no git; install git", []string{saveLayout(t, testimage.FromEntries(t, testimage.Spelled("d usr")))}},
		{1, "SANDBOX_EGRESS", []string{saveLayout(t, stubImage(t, runtime.GOARCH, "SANDBOX_EGRESS=external"))}},
		{2, "amd64 and arm64 only", []string{saveLayout(t, stubImage(t, "s390x"))}},
		{2, "never runs as root", []string{to, "--user", "0"}},
		{2, "--user needs a UID", []string{to, "--user", ""}},
		{2, "opening", []string{t.TempDir()}},
	} {
		out, errs := imgtoolExits(t, c.code, append([]string{"harden", "--to", to}, c.args...)...)
		require.Contains(t, out+errs, c.want)
		after, err := os.ReadFile(filepath.Join(to, "index.json"))
		require.NoError(t, err)
		require.Equal(t, before, after)
	}
}
