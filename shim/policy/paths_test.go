package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imgtool/imgtool/shim/policy"
)

func TestProtectedPaths(t *testing.T) {
	for pattern, paths := range map[string]map[string]bool{
		".github/workflows/**": {
			".github/workflows/ci.yml": true, ".github/workflows/a/b": true, ".GitHub/Workflows/ci.yml": true,
			".github/workflows/": true, ".github/": true, ".github": false, ".github/CODEOWNERS": false,
			".github/workflows2/a": false, "docs/.github/workflows/a": false, "lib/": false,
		},
		"ci":          {"ci": true, "ci/a/b": true, "cid": false, "a/ci": false},
		"*.yml":       {"a.yml": true, ".yml": true, "a\n.yml": true, "a/b.yml": false},
		"**/Makefile": {"Makefile": true, "a/b/Makefile": true, "a/Makefile.am": false, "a/lib/": false},
		"a/**/b/*.sh": {"a/b/x.sh": true, "a/b/c/b/x.sh": true, "a/b/c/x.sh": false, "a/": true},
	} {
		p := policy.Default()
		p.Git.ProtectedPaths = []string{pattern}
		assert.NoError(t, p.Validate())
		for path, denied := range paths {
			assert.Equal(t, denied, p.Decide(policy.Action{Paths: []string{path}}) != nil, "%s and %q", pattern, path)
		}
	}
}

func TestAPathPatternThatWouldMatchNothingIsAnError(t *testing.T) {
	for _, pattern := range []string{"", "/ci", "./ci", "ci/", "a/../b", "**.yml", "*.{a,b}", "!ci", `a\b`, "ci ", ".git/**"} {
		p := policy.Default()
		p.Git.ProtectedPaths = []string{pattern}
		assert.ErrorContains(t, p.Validate(), "git.protected_paths.0", "%q", pattern)
	}
}
