package paths

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWithinAndBelow(t *testing.T) {
	for _, c := range []struct {
		name, folder  string
		within, below bool
	}{
		{"/a/b", "/a", true, true},
		{"/a/b", "/a/", true, true},
		{"/a/", "/a", true, false},
		{"/a", "/", true, true},
		{"/", "/", true, false},
		{"/ab", "/a", false, false},
		{"/a", "/a/b", false, false},
		{"/a/../b", "/a", false, false},
		{"/a", "", false, false},
		{"", "/", false, false},
	} {
		assert.Equal(t, c.within, Within(c.name, c.folder), "%q within %q", c.name, c.folder)
		assert.Equal(t, c.below, Below(c.name, c.folder), "%q below %q", c.name, c.folder)
	}
}
