package cache

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNotesAreWholeOrAbsent(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	var got []byte
	assert.False(t, Listings.Recall("key", &got))
	require.NoError(t, Listings.Remember("key", []byte("text")))
	require.True(t, Listings.Recall("key", &got))
	assert.Equal(t, "text", string(got))

	path, err := Listings.path("key")
	require.NoError(t, err)
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	stored[0]++
	require.NoError(t, os.WriteFile(path, stored, 0o600))
	assert.False(t, Listings.Recall("key", &got))

	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-maxNoteAge-time.Hour)))
	require.NoError(t, Listings.Remember("another", []byte("text")))
	assert.NoFileExists(t, path)
}
