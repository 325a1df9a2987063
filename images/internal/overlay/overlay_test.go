package overlay

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

func TestProtectedPathsOnlyGrow(t *testing.T) {
	base := policy.Default()
	base.Git.ProtectedPaths = []string{"a"}
	for list, want := range map[string][]string{"[]": {"a"}, "[b]": {"a", "b"}, "[b, a]": {"a", "b"}} {
		doc, err := yamlfile.Parse("policy.yaml", []byte("git: {protected_paths: "+list+"}"))
		require.NoError(t, err)
		got, err := Policy(base, doc)
		require.NoError(t, err)
		require.Equal(t, want, got.Git.ProtectedPaths)
	}
}
