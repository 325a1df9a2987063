package gitshim_test

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// A case is one line of testdata/cases:
//
//	EXPECTATION in|out: [SET-UP =>] COMMAND
//
// It runs in or out of the workspace, once with the real git and once with the shim. The
// expectation is allow, for no difference at all, or the ID of the rule that denies. ID! means that
// a nested command is denied. The real git must do some damage, unless ~ follows.
var caseLine = regexp.MustCompile(`^([a-z-]+)(!?)(~?) (in|out): (?:(.*) => )?(.*)$`)

type gitCase struct {
	expect, dir, setup, command string
	nested, harmless            bool
}

func TestCases(t *testing.T) {
	names, err := filepath.Glob("testdata/cases/*.txt")
	require.NoError(t, err)
	covered := map[string]bool{string(policy.PushPath): true} // the keeper's alone
	for _, name := range names {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		kind := strings.TrimSuffix(filepath.Base(name), ".txt")
		for i, line := range strings.Split(string(text), "\n") {
			if line == "" || line[0] == '#' {
				continue
			}
			m := caseLine.FindStringSubmatch(line)
			require.NotNil(t, m, "%s:%d is no case", name, i+1)
			c := gitCase{m[1], map[string]string{"in": inside, "out": outside}[m[4]], m[5], m[6], m[2] != "", m[3] != ""}
			covered[c.expect] = true
			t.Run(kind+"/"+strconv.Itoa(i+1), func(t *testing.T) {
				t.Log(line)
				if c.expect != "allow" {
					c.checkDenied(t)
					if kind != "damage" {
						return
					}
					c.dir = inside
				}
				c.checkAllowed(t)
			})
		}
	}
	for _, rule := range policy.Rules() {
		assert.True(t, covered[string(rule.ID)], "no case for the rule %s", rule.ID)
	}
}

func (c gitCase) checkAllowed(t *testing.T) {
	prepare(t, c.dir, c.setup)
	want, wantFiles := run(t, realPath, c.dir, c.command), files(t)
	prepare(t, c.dir, c.setup)
	require.Equal(t, want, run(t, gatedPath, c.dir, c.command))
	assert.Equal(t, wantFiles, files(t))
	assert.Empty(t, records(t))
}

func (c gitCase) checkDenied(t *testing.T) {
	prepare(t, c.dir, c.setup)
	before := c.guarded(t)
	got := run(t, gatedPath, c.dir, c.command)
	assert.Regexp(t, `deny-gate: denied git .*\[rule `+c.expect+`\]; instead, .*; see deny-gate rules and /opt/deny-gate/deny-gate.md`, got.Stderr)
	if !c.nested {
		assert.Equal(t, gate.ExitDenied, got.Code)
		assert.Equal(t, 1, strings.Count(got.Stderr, "\n"))
		assert.Empty(t, got.Stdout)
	}
	require.True(t, maps.Equal(before, c.guarded(t)), "the command took effect")
	require.NotEmpty(t, records(t))
	assert.Equal(t, c.expect, records(t)[0].Rule)

	if !c.harmless {
		prepare(t, c.dir, c.setup)
		got := run(t, realPath, c.dir, c.command)
		assert.False(t, maps.Equal(before, c.guarded(t)), "the real git changes nothing either: %s", got.Stderr)
	}
}

// guarded returns the files that the denial must leave alone. The command around a nested one is
// free to work on its own repository.
func (c gitCase) guarded(t *testing.T) map[string]string {
	all := files(t)
	maps.DeleteFunc(all, func(path, _ string) bool {
		return c.nested && !strings.HasPrefix(path, hub) && (!strings.HasPrefix(path, outside) || strings.Contains(path, "/.git"))
	})
	return all
}
