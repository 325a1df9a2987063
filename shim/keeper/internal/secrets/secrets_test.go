package secrets

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyShortLivedTokensAreForgotten(t *testing.T) {
	var set Set
	set.Keep("kept/secret")
	for i := range capacity + 1 {
		set.Add(fmt.Sprintf("token-%04d", i))
	}
	assert.Equal(t, "*********** ************* token-0000 **********",
		set.Mask("kept/secret kept%2Fsecret token-0000 token-0001"))
}

func TestAnEmptyTokenIsNoSecret(t *testing.T) {
	var s Set
	s.Keep("")
	s.Add("")
	assert.False(t, s.FoundIn(""))
}
