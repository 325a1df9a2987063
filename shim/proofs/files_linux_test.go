package proofs

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/receipt"
)

// This process is under no Landlock rules.
func TestFileRulesThatNothingEnforcesDoNotPass(t *testing.T) {
	s, unlisted := newFakeContainer(t), t.TempDir()
	s.policy.Files.Writable = []string{s.workspace}
	t.Setenv("TMPDIR", unlisted)
	t.Setenv(gate.EnvToolgap, unlisted+"/toolgap.jsonl")
	fx := newFixture(t.Context(), s.policy)
	proofs := runProvers(t.Context(), receipt.Required(receipt.Version, receipt.ByOwner, s.policy),
		map[receipt.Kind]prover{receipt.Files: fx.files, receipt.Toolgap: fx.toolgap})
	require.NoError(t, fx.close())
	require.Len(t, proofs, 2)
	assert.Contains(t, proofs[0].Observed["log"], "outside files.writable")
	assert.Equal(t, receipt.Facts{"target": "written", "error": "another or none", "control": "written"}, proofs[1].Observed)
	left, err := os.ReadDir(unlisted)
	require.NoError(t, err)
	assert.Empty(t, left)
}
