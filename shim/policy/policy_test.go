package policy_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/policy"
)

// Images and receipts hold these bytes' digest, so they must not drift.
func TestVersion1FileOpensAndIsWrittenTheSame(t *testing.T) {
	stored, err := os.ReadFile("testdata/default-v1.json")
	require.NoError(t, err)
	parsed, err := policy.Parse(stored)
	require.NoError(t, err)
	assert.Equal(t, policy.Default(), parsed)

	parsed.Git.Protected = nil
	assert.Equal(t, string(stored), string(parsed.Encode()))
}

func TestParseKeepsDefaultsButNotAnEmptiedList(t *testing.T) {
	parsed, err := policy.Parse([]byte(`{"version": 1, "git": {"lanes": []}}`))
	require.NoError(t, err)
	assert.Empty(t, parsed.Git.Lanes)
	assert.Equal(t, "/usr/bin/git", parsed.Git.Real)
}

func TestParseRefusesWhatIsNoPolicy(t *testing.T) {
	for text, want := range map[string]string{
		``:                           "not a policy",
		`null`:                       "version",
		`{}`:                         "version",
		`{"version": 2}`:             "reads version 1, not 2",
		`{"version": 1} {}`:          "text follows",
		`{"version": 1, "lanes": 1}`: "unknown field",
		`{"version": 1, "git": {"real": "/opt/x/../deny-gate/bin/git"}}`: "git.real: ",
		`{"version": 1, "git": {"project": "/."}}`:                       "git.project: ",
		`{"version": 1, "git": {"project": "app"}}`:                      "git.project: ",
		`{"version": 1, "git": {"workspaces": [""]}}`:                    "git.workspaces.0: ",
		`{"version": 1, "launch": {"user": "0:1000"}}`:                   "never runs as root",
		`{"version": 1, "launch": {"user": "4294967296"}}`:               "not a numeric",
		`{"version": 1, "launch": {"user": "4294967295"}}`:               "not a numeric",
	} {
		_, err := policy.Parse([]byte(text))
		assert.ErrorContains(t, err, want, text)
	}
}
