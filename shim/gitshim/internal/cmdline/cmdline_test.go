package cmdline

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		"push -4f origin --del x":     "[--ipv4 --force --delete] [origin x] []",
		"push -o -f -oa --no-repo b":  "[--push-option=-f --push-option=a --no-repo] [b] []",
		"push --veri --no-no-verify":  "[--verify --verify] [] []",
		"push --forc -Zq -- -f":       "[--quiet] [-f] [--forc -Z]",
		"commit -anm -n -uno -u -":    "[--all --no-verify --message=-n --untracked-files=no --untracked-files] [-] []",
		"branch --no-contains -D -D":  "[--no-contains -D] [] []",
		"gc --prune now --prune=":     "[--prune --prune=] [now] []",
		"reset --end-of-options --ha": "[] [--ha] []",
	} {
		words := strings.Fields(line)
		p := Parse(words[0], words[1:])
		assert.Equal(t, want, fmt.Sprint(p.Options, p.Operands, p.Unknown), line)
	}
}

func TestSplit(t *testing.T) {
	for line, want := range map[string]string{
		"-C push -c a=b --git-dir x --work-tree=y status -s": "status [-s] ",
		"--exec-path=x push": "push [] ",
		"--exec-path push":   " [] ",
		"--version push":     " [] ",
		"-Cx push":           " [] -Cx",
		"--bare=x push":      " [] --bare=x",
		"-c":                 " [] ",
	} {
		c := Split(strings.Fields(line))
		assert.Equal(t, want, fmt.Sprintf("%s %v %s", c.Verb, c.Args, c.Unknown), line)
	}
}

func TestAliasWords(t *testing.T) {
	for text, want := range map[string][]string{
		"a \t\n b":         {"a", "b"},
		`'a \b' "c\"d" \e`: {`a \b`, `c"d`, "e"},
		" a ":              {"", "a", ""},
		`a "b`:             nil,
		`a\`:               nil,
	} {
		assert.Equal(t, want, aliasWords(text), text)
	}
}

// FuzzRead takes a command line with NULs between its words.
func FuzzRead(f *testing.F) {
	for _, line := range []string{"-C x -c a=b push -4f --repo=r -- a:b", "commit -anm x --no-veri", "checkout --end-of-options a -- b", `x 'a\ "b`} {
		f.Add(strings.ReplaceAll(line, " ", "\x00"))
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, "\x00")
		c := Split(args)
		c.Expand(line)
		if c.Verb == "" {
			return
		}
		require.Equal(t, args, slices.Concat(c.GlobalWords(), []string{c.Verb}, c.Args), "a word was lost")

		for _, verb := range verbsWithTables {
			p := Parse(verb, c.Args)
			require.LessOrEqual(t, p.Dashes, len(p.Operands))
			require.Subset(t, c.Args, p.Operands)
			require.False(t, p.Help && len(p.Unknown) > 0, "help was believed after an unknown option")
		}
		require.Equal(t, strings.Split(line, "\x00"), args, "the arguments were changed")

		// Nothing that follows hides a forced push from the reader, unless it takes the force back.
		forced := Parse("push", append([]string{"-f"}, c.Args...))
		takenBack := slices.ContainsFunc(c.Args, func(arg string) bool { return strings.HasPrefix(arg, "--no-f") })
		require.True(t, forced.On("force") || takenBack)
	})
}
