package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/images/store"
)

// cachingMmdebstrap runs the real one once for each set of arguments, variables and files in its
// folder, so releases that ask for the same Debian share one bootstrap.
const cachingMmdebstrap = `#!/bin/sh -e
key=$({ printf '%%s\n' "$@"; env -u TMPDIR -u PWD | sort; sha256sum -- *; } | sha256sum)
tarball=$(dirname "$0")/${key%%%% *}.tar
[ -e "$tarball" ] || { %q "$@" >"$tarball.new"; mv "$tarball.new" "$tarball"; }
cat "$tarball"
`

func TestALockOfAReleaseStillBuilds(t *testing.T) {
	testenv.Need(t, "mmdebstrap")
	mmdebstrap, err := exec.LookPath("mmdebstrap")
	require.NoError(t, err)
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "mmdebstrap"), fmt.Appendf(nil, cachingMmdebstrap, mmdebstrap), 0o755))
	path := filepath.Dir(testbuildkit.Program(t)) + ":" + os.Getenv("PATH")
	// Today's has a cache apart from the releases', so it has to make each locked base itself.
	then := []string{"BUILDKIT_HOST=", "XDG_CACHE_HOME=" + t.TempDir(), "PATH=" + bin + ":" + path}
	now := []string{"BUILDKIT_HOST=", "XDG_CACHE_HOME=" + t.TempDir(), "PATH=" + path}

	eachRelease(t, func(t *testing.T, old built) {
		m := newMachine(t, old)
		m.write("my.yaml", "version: 1\nextends: sandbox\npolicy: {git: {protected: [refs/heads/stable]}}\n")
		m.env = then
		m.ok(old.imgtool, "lock", "my.yaml")
		m.ok(old.imgtool, "build", "my.yaml", "--to", "oci:before") // from the steps that lock has just run
		lock := m.read("my.lock.json")

		m.env = now
		m.ok(m.imgtool, "build", "my.yaml", "--locked", "--to", "oci:now")
		assert.Equal(t, lock, m.read("my.lock.json"))
		assert.Equal(t, m.diffIDs("before")[:2], m.diffIDs("now")[:2], "the base and the packages")
		assert.Contains(t, m.ok(m.imgtool, "verify", "--static", "--strict", "before"), fmt.Sprint("release ", old.Number))
	})
}

func (m machine) diffIDs(name string) []v1.Hash {
	source, err := store.Open(m.Context(), "oci:"+filepath.Join(m.dir, name), store.Options{Platform: "linux/" + runtime.GOARCH})
	require.NoError(m, err)
	defer source.Close()
	config, err := source.Images[0].ConfigFile()
	require.NoError(m, err)
	return config.RootFS.DiffIDs
}
