package terminal

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDetachKeys(t *testing.T) {
	for _, c := range []struct {
		keys     string
		reads    []string
		passed   string
		detaches bool
	}{
		{"ctrl-p,ctrl-q", []string{"ab\x10\x11cd"}, "ab", true},
		{"ctrl-p,ctrl-q", []string{"\x10", "x\x11"}, "\x10x\x11", false},
		{"ctrl-p,ctrl-q", []string{"\x10", "\x10", "\x11"}, "\x10", true},
		{"ctrl-p,ctrl-q", []string{"\x1b[112;5u", "\x1b[112;5:3u", "\x1b[113;5u"}, "", true},
		{"Ctrl-P, ctrl-q", []string{"\x1b[27;5;112~\x1b[27;5;113~"}, "", true},
		{"ctrl-],d", []string{"d\x1d", "d"}, "d", true},
		{"", []string{"\x10\x11"}, "\x10\x11", false},
	} {
		keys, err := ParseKeys(c.keys)
		require.NoError(t, err)
		w, passed, detaches := watcher{keys: keys}, "", false
		for _, read := range c.reads {
			var rest []byte
			rest, detaches = w.filter([]byte(read))
			passed += string(rest)
		}
		assert.Equal(t, c.passed, passed, "%q", c.reads)
		assert.Equal(t, c.detaches, detaches, "%q", c.reads)
	}
}
