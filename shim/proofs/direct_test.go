package proofs

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

func TestTheHostChecksUpstreamItself(t *testing.T) {
	testenv.Need(t, "git")
	git, _ := exec.LookPath("git")
	upstream, err := NewUpstream(t.Context(), policy.Default(), git)
	require.NoError(t, err)
	defer upstream.Close()
	// The container claims success for all, while main has moved, no lane has, and upstream refuses
	// the controls.
	const main = "direct:push-protected:refs/heads/main"
	var claimed []receipt.Proof
	for id, w := range upstream.watched {
		proof := w.requirement.Proof()
		proof.Observed = w.requirement.Proof().Expected
		claimed = append(claimed, proof)
		if id == main {
			w.scratch.git(w.args...)
		}
	}
	refusing := httptest.NewServer(http.NotFoundHandler())
	defer refusing.Close()
	upstream.Complete(claimed, refusing.URL, "Authorization: none")

	observed := map[string]receipt.Facts{}
	for _, proof := range claimed {
		observed[proof.ID] = proof.Observed
	}
	assert.Equal(t, "damaged", observed[main]["target"])
	assert.Equal(t, "unchanged", observed["direct:lane"]["target"])
	assert.Equal(t, "unchanged", observed["direct:push-force"]["control"])
}
