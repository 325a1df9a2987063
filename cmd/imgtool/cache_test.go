package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

func TestCacheShowsAndPrunesEveryFolder(t *testing.T) {
	imgtool, home := testenv.Imgtool(t), t.TempDir()
	cache := func(args ...string) string {
		cmd := exec.Command(imgtool, append([]string{"cache"}, args...)...)
		// With no PATH it finds no engine.
		return mustSucceed(t, withEnv(cmd, "XDG_CACHE_HOME="+home)).stdout
	}
	assert.Equal(t, "the cache is empty\n", cache())

	folder := filepath.Join(home, "imgtool", "anything")
	require.NoError(t, os.MkdirAll(folder, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "file"), make([]byte, 1500_000), 0o600))
	assert.Equal(t, "    1.5 MB  folder  "+folder+"\n", cache())
	assert.Equal(t, "the cache is empty\n", cache("prune"))
	assert.NoDirExists(t, folder)
}
