package kept

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const maxImages = 3

func open(t *testing.T, dir string) *Cache[int] {
	t.Helper()
	cache, err := Open[int](dir, maxImages, os.RemoveAll)
	require.NoError(t, err)
	return cache
}

// add makes an image that was last used at the second given.
func add(t *testing.T, cache *Cache[int], second, size int64) *Entry[int] {
	t.Helper()
	entries, err := cache.Get(t.Context(), []string{fmt.Sprint(second)}, func(string, Entries[int]) (int, int64, error) {
		return 0, size, nil
	})
	require.NoError(t, err)
	folder := entries[0]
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
	assert.NoDirExists(t, filepath.Join(cache.dir, "2"))
	assert.DirExists(t, filepath.Join(cache.dir, "3"))

	require.NoError(t, add(t, cache, 99, maxBytes).Close())
	left, err := filepath.Glob(filepath.Join(cache.dir, "..", "*", "*"))
	require.NoError(t, err)
	assert.Equal(t, []string{inUse.Path, filepath.Join(cache.dir, "99")}, left)
}

func TestFailedFillLeavesNothing(t *testing.T) {
	cache := open(t, t.TempDir())
	_, err := cache.Get(t.Context(), []string{"key"}, func(dir string, _ Entries[int]) (int, int64, error) {
		return 0, 0, errors.Join(os.WriteFile(filepath.Join(dir, "half"), nil, 0o600), errors.New("disk full"))
	})
	require.ErrorContains(t, err, "disk full")
	left, err := filepath.Glob(filepath.Join(cache.dir, "..", "*", "*"))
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

func TestOnlyADamagedEntryIsFilledAgain(t *testing.T) {
	cache, fills := open(t, t.TempDir()), 0
	get := func() Entries[int] {
		entries, err := cache.Get(t.Context(), []string{"a", "b"}, func(dir string, _ Entries[int]) (int, int64, error) {
			fills++
			return fills, 1, errors.Join(os.MkdirAll(dir+"/x/y", 0o700), os.WriteFile(dir+"/x/y/file", nil, 0o600))
		})
		require.NoError(t, err)
		t.Cleanup(entries.Close) // so the damaged one is in use
		return entries
	}
	for i, lost := range []string{"x/y/file", "x/y", "x", recordFile, "."} {
		entries := get()
		require.False(t, entries.Damaged())
		time.Sleep(20 * time.Millisecond) // a tick of the kernel's clock
		require.NoError(t, os.RemoveAll(filepath.Join(entries[0].Path, lost)))
		entries = get()
		assert.FileExists(t, entries[0].Path+"/x/y/file")
		assert.Equal(t, [2]int{3 + i, 2}, [2]int{entries[0].Value, entries[1].Value}, lost)
	}
}
