// Package ci holds the tests that are about the repository as a whole.
package ci

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
)

const module = "github.com/imgtool/imgtool"

// run returns a command's standard output.
func run(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	command.Dir, command.Stderr = dir, &stderr
	command.Env = append(command.Environ(), env...)
	out, err := command.Output()
	require.NoError(t, err, "%v:\n%s%s", argv, out, &stderr)
	return strings.TrimSpace(string(out))
}

func TestEachInstallWorksWithTheCheckoutGoneAndHasTheSameGate(t *testing.T) {
	testenv.Need(t, "git", "make", "mmdebstrap", "runc")
	testenv.NeedRoot(t)
	// First, so that make dist does not compile it at the same time as another package's tests.
	buildkitd := testbuildkit.Program(t)
	checkout, home := testenv.CopyCheckout(t), t.TempDir()

	run(t, checkout, nil, "make", "install", "PREFIX="+home+"/prefix")
	assert.FileExists(t, home+"/prefix/share/bash-completion/completions/imgtool")

	run(t, checkout, nil, "make", "dist", "VERSION=test")
	archives, err := filepath.Glob(checkout + "/dist/*.tar.gz")
	require.NoError(t, err)
	require.Len(t, archives, 1)
	run(t, home, nil, "tar", "--strip-components=1", "--one-top-level=archive", "-xf", archives[0])
	assert.FileExists(t, home+"/archive/buildkitd")

	// A separate module cache keeps this commit out of the real one, which acts as its proxy.
	goEnv := []string{
		"GOPROXY=file://" + run(t, home, nil, "go", "env", "GOMODCACHE") + "/cache/download," + run(t, home, nil, "go", "env", "GOPROXY"),
		"GOMODCACHE=" + home + "/mod", "GOFLAGS=-modcacherw -trimpath", "GOPRIVATE=" + module, "GOBIN=" + home + "/gobin",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + checkout + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	run(t, home, goEnv, "go", "install", module+"/cmd/imgtool@main")
	require.NoError(t, os.RemoveAll(checkout))

	// Only the archive holds a buildkitd. The others find one or build it.
	const noGo = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
	want := run(t, home, nil, testenv.Imgtool(t), "layer")
	for name, install := range map[string]struct {
		imgtool string
		env     []string
	}{
		"make install": {home + "/prefix/bin/imgtool", []string{noGo + ":" + filepath.Dir(buildkitd)}},
		"archive":      {home + "/archive/imgtool", []string{noGo}},
		"go install":   {home + "/gobin/imgtool", goEnv},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere := t.TempDir()
			assert.Equal(t, want, run(t, anywhere, install.env, install.imgtool, "layer"))
			run(t, anywhere, install.env, install.imgtool, "build", "sandbox")
			run(t, anywhere, install.env, install.imgtool, "verify", "out/sandbox")
		})
	}
}
