package agentrun

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/shim/policy"
)

// running returns a session with this policy, on an image that allows one host.
func running(t *testing.T, text string, options Options) *session {
	t.Helper()
	options.Policy = write(t, filepath.Join(t.TempDir(), "policy.yaml"), text)
	plan, err := NewPlan(options)
	require.NoError(t, err)
	s := &session{Plan: plan, name: "a", baked: policy.Default(), offered: features.Current}
	s.baked.Egress.Allow = []string{"image.example.com:443"}
	s.file, _, err = plan.policy.over(s.baked)
	require.NoError(t, err)
	return s
}

func (s *session) edited(t *testing.T, text string) named.Edit {
	t.Helper()
	write(t, s.options.Policy, text)
	edit, _ := s.readEdit()
	return edit
}

func TestAnEditIsCheckedAsAStartIs(t *testing.T) {
	workspace := t.TempDir()
	t.Setenv("KEY", "made-up-key")
	s := running(t, "egress: {allow: []}", Options{Workspace: workspace, Env: []string{"COPY=made-up-key"}})
	s.offered = features.Release1
	service := func(credential string) string {
		return "egress: {allow: []}\nservices: [{url: 'https://a.example.com', credential: " + credential + "}]"
	}
	require.ErrorContains(t, s.edited(t, service("{env: OTHER}")).Err, features.Remedy)
	s.offered = features.Current
	for text, want := range map[string]string{
		"# nothing yet\n":       "empty",
		"version: 1\negress:\n": "egress.allow is gone",
		"egress: {allow: [a":    "close the bracket",
		service("{env: KEY}"):   "holds the credential",
		service("{file: " + write(t, workspace+"/key", "another-key") + "}"): "in the agent's reach",
	} {
		assert.ErrorContains(t, s.edited(t, text).Err, want)
	}
}

func TestAnEditChangesOnlyEgressAndServices(t *testing.T) {
	t.Setenv("ANTHROPIC_API_KEY", "made-up-key")
	edit := running(t, "version: 1", Options{}).edited(t, "agent: claude\ngit: {lanes: [refs/x/*]}\negress: {allow: ['a:1']}")
	require.NoError(t, edit.Err)
	require.Empty(t, edit.Services)
	require.Equal(t, []string{
		"changes to agent, git wait for the next start", "egress.allow replaces the image's list, which had image.example.com:443",
	}, edit.Notes)

	s := running(t, "version: 1", Options{Agent: "claude"})
	edit = s.edited(t, "services: []")
	require.Equal(t, s.file.Services, edit.Services)
	require.Equal(t, s.baked.Egress.Allow, edit.Allow)
	require.Empty(t, edit.Notes)
}
