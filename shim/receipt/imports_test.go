package receipt_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadingAReceiptLinksNeitherTheEntrypointNorTheKeeper(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "/shim/receipt\n")
	assert.NotRegexp(t, `/shim/(launch|keeper)\b`, string(out))
}
