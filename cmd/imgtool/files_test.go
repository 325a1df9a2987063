package main_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/store"
)

// publicTempDir makes a folder that any user can write, with a path short enough for a socket.
func publicTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "build") //nolint:usetesting // t.TempDir is private and long
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o777))
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// tempDirWith makes a folder of the given files, in pairs of name and text.
func tempDirWith(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for pair := range slices.Chunk(files, 2) {
		writeText(t, filepath.Join(dir, pair[0]), pair[1])
	}
	return dir
}

// writeText writes a file and the folders above it.
func writeText(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}

func readText(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// saveLayout writes images to a new OCI layout, and returns its folder.
func saveLayout(t *testing.T, images ...v1.Image) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "image")
	require.NoError(t, store.Save(t.Context(), dir, images, store.Options{}))
	return dir
}
