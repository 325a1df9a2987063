package buildkit

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACacheIsPushedOnlyToANamedRegistry(t *testing.T) {
	for value, ref := range map[string]string{
		"cache": "cache", "out/cache": "out/cache", "out/cache:v1": "out/cache:v1",
		"ref=out/cache": "out/cache",
	} {
		_, err := CacheExport(value)
		assert.ErrorContains(t, err, "type=local,dest="+ref)
		assert.ErrorContains(t, err, "docker://"+ref)
		_, err = CacheImport(value)
		assert.NoError(t, err, value)
	}
	for value, ref := range map[string]string{
		"example.com/cache": "example.com/cache", "localhost:5000/cache": "localhost:5000/cache",
		"docker://acme/cache": "acme/cache", "type=registry,ref=docker://acme/cache": "acme/cache",
		"type=registry,ref=acme/cache": "acme/cache", "type=local,dest=out/cache": "",
	} {
		entry, err := CacheExport(value)
		require.NoError(t, err, value)
		assert.Equal(t, ref, entry.Attrs["ref"])
	}
}
