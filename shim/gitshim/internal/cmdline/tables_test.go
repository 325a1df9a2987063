package cmdline

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

var verbsWithTables = []string{
	"am", "branch", "checkout", "checkout-index", "clean", "commit", "gc", "maintenance run", "merge", "prune", "pull", "push",
	"read-tree", "rebase", "reflog delete", "reflog expire", "repack", "reset", "restore", "send-pack", "stash drop", "subtree",
	"switch", "update-ref",
}

// installedGit returns what git prints on both streams, in a new repository. Usage comes with a
// failure.
func installedGit(t *testing.T) func(args string) string {
	testenv.Need(t, "git")
	dir := t.TempDir()
	require.NoError(t, exec.Command("git", "init", "-q", dir).Run())
	return func(args string) string {
		cmd := exec.Command("git", strings.Fields(args)...)
		cmd.Dir = dir
		cmd.Env = append(cmd.Environ(), "LC_ALL=C")
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
}

// A usage line is "-s, --[no-]long", either half alone, and then "[" for an optional value or one
// space and a placeholder for a needed one.
var usageLine = regexp.MustCompile(`(?m)^    (?:-([A-Za-z0-9])(?:, )?)?(?:--(?:\[no-\])?([a-z0-9-]+))?(\[| [<(\[.]| [a-z-]+$)?`)

func TestTablesHoldEveryOptionOfTheInstalledGit(t *testing.T) {
	git := installedGit(t)
	for _, verb := range verbsWithTables {
		usage := git(verb + " --help-all")
		found := 0
		for _, m := range usageLine.FindAllStringSubmatch(usage, -1) {
			short, long, placeholder := m[1], m[2], m[3]
			if short+long == "" || short == "h" {
				continue
			}
			found++
			var names []string
			for _, option := range []string{"-" + short, "--" + long} {
				if strings.Trim(option, "-") == "" {
					continue
				}
				p := Parse(verb, []string{option, "word"})
				if assert.Len(t, p.Options, 1, "git %s %s is missing from the table", verb, option) {
					assert.Equal(t, strings.HasPrefix(placeholder, " "), p.Options[0].HasValue, "whether git %s %s takes the next word", verb, option)
					names = append(names, p.Options[0].Name)
				}
			}
			if len(names) == 2 {
				assert.Equal(t, names[0], names[1], "git %s -%s", verb, short)
			}
			if short != "" {
				attached := Parse(verb, []string{"-" + short + "%"})
				assert.Equal(t, placeholder != "", len(attached.Unknown) == 0, "whether git %s -%s takes the rest of a cluster", verb, short)
			}
		}
		assert.NotZero(t, found, "no options in the usage of git %s: %s", verb, usage)
	}
}

func TestTablesHoldEverySpellingThatGitCompletes(t *testing.T) {
	git := installedGit(t)
	for _, verb := range verbsWithTables {
		if verb == "subtree" { // a script, which completes nothing
			continue
		}
		for _, word := range strings.Fields(git(verb + " --git-completion-helper-all")) {
			assert.Empty(t, Parse(verb, []string{word}).Unknown, "git %s", verb)
		}
	}
}

func TestEveryVerbThatCanSkipHooksHasATable(t *testing.T) {
	git := installedGit(t)
	var skipping []string
	for _, verb := range strings.Fields(git("--list-cmds=parseopt")) {
		// In these, --verify checks a signature or a ref.
		if verb != "tag" && verb != "show-ref" && regexp.MustCompile(`--(no-)?verify\s`).MatchString(git(verb+" --git-completion-helper-all")) {
			skipping = append(skipping, verb)
		}
	}
	assert.Contains(t, skipping, "commit")
	assert.Subset(t, []string{"am", "commit", "merge", "pull", "push", "rebase"}, skipping)
}

func TestGlobalOptionsOfTheInstalledGitAreKnown(t *testing.T) {
	usage, _, _ := strings.Cut(installedGit(t)("--no-such-option"), "<command>")
	_, usage, _ = strings.Cut(usage, "usage:")
	options := regexp.MustCompile(`[\[ ](--?[A-Za-z][a-z-]*)`).FindAllStringSubmatch(usage, -1)
	require.NotEmpty(t, options)
	for _, m := range options {
		assert.NotEqual(t, unknown, globalKind(m[1]), m[1])
	}
}

func TestBuiltinsAreBuiltIn(t *testing.T) {
	git := installedGit(t)
	builtins := strings.Fields(git("--list-cmds=builtins"))
	for _, verb := range strings.Fields(git("--list-cmds=main")) {
		if IsBuiltin(verb) {
			assert.Contains(t, builtins, verb)
		}
	}
	assert.True(t, IsBuiltin("status"))
}
