//go:build linux

package agents

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

const building = "imgtool: building the"

func (f *fixture) glob(t *testing.T, pattern string) []string {
	found, err := filepath.Glob(f.cache("images", pattern))
	require.NoError(t, err)
	return found
}

func TestABuiltInImageIsBuiltOnceAndKept(t *testing.T) {
	f := newFixture(t)
	command := func() *exec.Cmd { return f.command(t, "run", "sandbox", "--engine", "runc", "--", "true") }
	var runs errgroup.Group
	var outputs [2]strings.Builder
	for i := range outputs {
		cmd := command()
		cmd.Stderr = &outputs[i]
		runs.Go(cmd.Run)
	}
	require.NoError(t, runs.Wait(), "two first runs at once:\n%s\n%s", &outputs[0], &outputs[1])
	both := outputs[0].String() + outputs[1].String()
	assert.Equal(t, 1, strings.Count(both, building), both)
	assert.NotContains(t, both, "CACHED", "BuildKit's lines are for a terminal")
	assert.Empty(t, finish(t, command(), 0), "a warm run")

	var largest string
	var size int64
	for _, blob := range f.glob(t, "sandbox-*/blobs/sha256/*") {
		if info, err := os.Stat(blob); err == nil && info.Size() > size {
			largest, size = blob, info.Size()
		}
	}
	for _, change := range []func() error{
		func() error { return os.Remove(largest) },
		func() error { return os.Truncate(largest, size/2) },
		func() error { return os.Remove(f.glob(t, "sandbox-*/index.json")[0]) },
		// This makes it another imgtool.
		func() error { return os.Chtimes(filepath.Join(f.home, "imgtool"), time.Time{}, time.Unix(1, 0)) },
	} {
		require.NoError(t, change())
		assert.Contains(t, finish(t, command(), 0), building)
		assert.Len(t, f.glob(t, "sandbox-*"), 1)
	}
}

func TestWhatKeepsABuildFromStarting(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, os.Remove(f.cache("build"))) // the link to the machine's bases

	t.Run("a missing key", func(t *testing.T) {
		cmd := f.command(t, "run", "claude")
		cmd.Env = append(cmd.Env, "ANTHROPIC_API_KEY=")
		assert.Regexp(t, `^imgtool: claude needs an API key; export ANTHROPIC_API_KEY.*\n$`, finish(t, cmd, 2))
	})
	t.Run("a path of that name", func(t *testing.T) {
		cmd := f.command(t, "run", "claude", "--engine", "runc")
		cmd.Env = append(cmd.Env, "ANTHROPIC_API_KEY=")
		write(t, filepath.Join(cmd.Dir, "claude"), "no image")
		assert.Regexp(t, `^imgtool: opening claude: `, finish(t, cmd, 2))
	})
	t.Run("no mmdebstrap", func(t *testing.T) {
		cmd, path := f.command(t, "run", "seat", "--engine", "runc", "--", "true"), t.TempDir()
		for _, program := range []string{"runc", "unshare", "git"} {
			found, err := exec.LookPath(program)
			require.NoError(t, err)
			require.NoError(t, os.Symlink(found, filepath.Join(path, program)))
		}
		cmd.Env = append(cmd.Env, "PATH="+path)
		assert.Contains(t, finish(t, cmd, 2), "apt-get install mmdebstrap")
	})
}
