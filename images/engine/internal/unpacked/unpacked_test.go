package unpacked

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/engine/internal/scratch"
)

func open(t *testing.T, dir string) *Cache {
	t.Helper()
	cache, err := Open(dir, os.RemoveAll)
	require.NoError(t, err)
	return cache
}

// add makes an image that was last used at the second given.
func add(t *testing.T, cache *Cache, second, size int64) *scratch.Folder {
	t.Helper()
	folder, err := cache.Get(t.Context(), fmt.Sprint(second), func(string) (int64, error) { return size, nil })
	require.NoError(t, err)
	require.NoError(t, os.Chtimes(folder.Path, time.Time{}, time.Unix(second, 0)))
	return folder
}

func TestOnlyTheOwnerEnters(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	open(t, dir)
	info, err := os.Stat(dir)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())
}

func TestOldestIdleImagesGo(t *testing.T) {
	cache := open(t, t.TempDir())
	inUse := add(t, cache, 1, 1)
	defer inUse.Close()
	for second := range int64(maxImages + 1) {
		require.NoError(t, add(t, cache, 2+second, 1).Close())
	}
	assert.DirExists(t, inUse.Path)
	assert.NoDirExists(t, filepath.Join(cache.images, "2"))
	assert.DirExists(t, filepath.Join(cache.images, "3"))

	require.NoError(t, add(t, cache, 99, maxBytes).Close())
	left, err := filepath.Glob(filepath.Join(cache.images, "..", "*", "*"))
	require.NoError(t, err)
	assert.Equal(t, []string{inUse.Path, filepath.Join(cache.images, "99")}, left)
}

func TestFailedFillLeavesNothing(t *testing.T) {
	cache := open(t, t.TempDir())
	_, err := cache.Get(t.Context(), "key", func(dir string) (int64, error) {
		return 0, errors.Join(os.WriteFile(filepath.Join(dir, "half"), nil, 0o600), errors.New("disk full"))
	})
	require.ErrorContains(t, err, "disk full")
	left, err := filepath.Glob(filepath.Join(cache.images, "..", "*", "*"))
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestAbandonedScratchIsSwept(t *testing.T) {
	dir := t.TempDir()
	folder, err := open(t, dir).Scratch.New()
	require.NoError(t, err)
	open(t, dir)
	assert.DirExists(t, folder.Path)
	require.NoError(t, folder.Close())
	open(t, dir)
	assert.NoDirExists(t, folder.Path)
}
