package agentrun

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

func bakedPolicy() policy.Policy {
	return policy.Policy{
		Version: 1,
		Git:     policy.Git{Lanes: []string{"refs/a/*"}, Protected: []string{"refs/p"}, Workspaces: []string{"/w"}, Real: "/nix/git"},
		Launch:  policy.Launch{User: "7:7"},
		Egress:  policy.Egress{Allow: []string{"example.com:443"}},
	}
}

// laidOver returns the policy and the warnings of a run with this policy file.
func laidOver(t *testing.T, baked policy.Policy, text string) (policy.Policy, []string) {
	t.Helper()
	p, err := loadPolicy(write(t, "p.yaml", text))
	require.NoError(t, err)
	file, warnings, err := p.over(baked)
	require.NoError(t, err)
	return file.Policy, warnings
}

func TestPolicyIsLaidOverTheImages(t *testing.T) {
	enter(t)
	for _, text := range []string{"", "git:\n  # lanes: []\n", repository("credential: {env: TOKEN}")} {
		got, _ := laidOver(t, bakedPolicy(), text)
		assert.Equal(t, bakedPolicy(), got, text)
	}
	got, _ := laidOver(t, bakedPolicy(), "git: {lanes: [refs/b/*], protected: [refs/q]}\nlaunch: {user: '8:8'}\negress: {allow: []}")
	want := bakedPolicy()
	want.Git.Lanes, want.Git.Protected = []string{"refs/b/*"}, []string{"refs/p", "refs/q"}
	want.Launch.User, want.Egress.Allow = "8:8", nil
	assert.Equal(t, string(want.Encode()), string(got.Encode()))
}

func TestRunReadsAPolicyAsEveryOtherCommandDoes(t *testing.T) {
	enter(t)
	for text, lanes := range map[string]string{
		"git:\n  lanes:\n    # - refs/b/*\negress:\n  allow:\n    # - example.com:443\n":  "",
		"git: {lanes: ~}\negress: {allow: null}":                                          "",
		"git: {<<: {lanes: [refs/b/*]}}\negress: {<<: {allow: []}}":                       "refs/b/*",
		"<<: [{git: {lanes: [refs/b/*]}}, {git: {lanes: [refs/c/*]}, egress: {allow: }}]": "refs/b/*",
		"git: {protected: &none [], lanes: *none}\negress: {allow: *none}":                "",
	} {
		got, _ := laidOver(t, bakedPolicy(), text)
		assert.Equal(t, lanes, strings.Join(got.Git.Lanes, " "), text)
		assert.Empty(t, got.Egress.Allow, text)
		alone, err := policyfile.Load("p.yaml")
		require.NoError(t, err)
		assert.Equal(t, alone.Git.Lanes, got.Git.Lanes, text)
	}
}

func TestAnImageGrantsItselfNothingInSilence(t *testing.T) {
	enter(t)
	_, warnings := laidOver(t, policy.Default(), "egress: {allow: ['10.0.0.1:1']}\ngit: {lanes: [refs/*]}")
	assert.Empty(t, warnings, "what the operator grants is no news")

	private := []string{"127.0.0.1:80", "[::1]:80", "[::ffff:10.0.0.1]:80", "0.0.0.0/0:80", "169.254.0.0/16:80", "localhost:80"}
	baked := bakedPolicy()
	baked.Egress.Allow = append([]string{"example.com:443", "192.0.2.0/24:443"}, private...)
	baked.Launch.AllowSockets = []string{"/s"}
	got, warnings := laidOver(t, baked, "")
	assert.Equal(t, []string{"example.com:443", "192.0.2.0/24:443"}, got.Egress.Allow)
	assert.Empty(t, got.Launch.AllowSockets)
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], ": git.lanes refs/a/*, git.workspaces /w, egress.allow example.com:443, egress.allow 192.0.2.0/24:443;")
	for _, entry := range append(private, "launch.allow_sockets /s") {
		assert.Contains(t, warnings[1], entry)
	}

	got, warnings = laidOver(t, baked, `{git: {lanes: [refs/a/*], workspaces: [/w]}, launch: {allow_sockets: [/s]}, egress: {allow: ["127.0.0.1:80"]}}`)
	assert.Equal(t, []string{"127.0.0.1:80"}, got.Egress.Allow)
	assert.Equal(t, []string{"/s"}, got.Launch.AllowSockets)
	assert.Empty(t, warnings)
}
