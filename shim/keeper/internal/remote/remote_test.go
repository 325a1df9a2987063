package remote

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imgtool/imgtool/shim/policyfile"
)

func TestNewRefusesAnEmptyHostAndAPathThatLooksLikeAnOption(t *testing.T) {
	for _, text := range []string{"git@:app", "git@example.com:--help"} {
		_, err := New(policyfile.Repository{URL: text}, nil, nil)
		assert.ErrorContains(t, err, "is not USER@HOST:PATH", text)
	}
}
