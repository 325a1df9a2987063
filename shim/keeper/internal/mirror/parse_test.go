package mirror

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var someID = strings.Repeat("a", 40)

func FuzzParseNode(f *testing.F) {
	f.Add("tree " + someID + "\nparent " + strings.ToUpper(someID) + "\nauthor A\n\nparent x\n")
	f.Add("object " + someID + "\ntype commit\n")
	f.Fuzz(func(t *testing.T, content string) {
		for _, kind := range []string{commit, tag} {
			if n, err := parseNode(someID, kind, []byte(content)); err == nil {
				// Each goes to git and to upstream as one word.
				require.Regexp(t, `^([0-9a-f]{40})+$`, n.tree+strings.Join(n.parents, ""))
			}
		}
	})
}

func FuzzParseTree(f *testing.F) {
	f.Add("100664 a b\x00" + someID[:20] + "040000 c\x00" + someID[:20])
	f.Fuzz(func(t *testing.T, content string) {
		entries, _ := parseTree(someID, []byte(content))
		for _, e := range entries {
			require.Regexp(t, `^[0-9a-f]{40}$`, e.id)
			require.Contains(t, content, " "+e.name+"\x00")
		}
	})
}
