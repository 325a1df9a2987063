package machineid

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnIDIsHashedAndAPlaceholderIsNoID(t *testing.T) {
	file := filepath.Join(t.TempDir(), "id")
	hash := func(text string) string {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		return hashFile(file)
	}
	assert.Empty(t, hashFile(file))
	assert.Empty(t, hash(""))
	assert.Empty(t, hash("uninitialized\n"))
	// Receipts of different releases are compared by this value. It is from openssl dgst -mac HMAC.
	const want = "sha256:4b770dd54d0f38cd1fa451f21fcd442b21c07588ce48f941493cbd55b28b3a60"
	assert.Equal(t, want, hash("0123456789abcdef0123456789abcdef\n"))
	assert.Equal(t, want, hash("01234567-89ab-cdef-0123-456789abcdef\n"))
	assert.NotEqual(t, want, hash("1123456789abcdef0123456789abcdef\n"))
}
