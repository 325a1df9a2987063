package receipt

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imgtool/imgtool/shim/policy"
)

func TestAReceiptOwesNoProofThatCameAfterItsVersion(t *testing.T) {
	ids := func(version int) (all []string) {
		for _, q := range Required(version, ByImgtool, policy.Default()) {
			all = append(all, q.ID)
		}
		return all
	}
	everything := ids(Version)
	kindSince[Toolgap], ruleSince[policy.PushDelete] = Version+1, Version+1
	t.Cleanup(func() {
		delete(kindSince, Toolgap)
		delete(ruleSince, policy.PushDelete)
	})
	assert.Equal(t, everything, ids(Version+1))
	assert.ElementsMatch(t, everything, append(ids(Version), "toolgap", "deny:push-delete", "direct:push-delete"))
}
