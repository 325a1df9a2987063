package lockfile

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAVersion1LockWithNixStillOpens(t *testing.T) {
	lock, err := Read("testdata/nix-v1.lock.json")
	require.NoError(t, err)
	assert.Equal(t, map[string][]string{"tools": {".#git", ".#hello"}}, lock.Asked.Nix)
	platform := lock.Platforms[0]
	require.Len(t, platform.NixPins()["tools"], 2)
	assert.Len(t, platform.Nix.Paths, 4)
	assert.Regexp(t, "^sha256-", platform.Nix.Paths[platform.NixPins()["tools"][0]])
}
