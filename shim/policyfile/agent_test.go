package policyfile_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// loadWithKeys loads a policy while, of the agents' variables, only the given ones hold a key.
func loadWithKeys(t *testing.T, text string, variables ...string) (*policyfile.File, error) {
	t.Helper()
	for _, name := range []string{"ANTHROPIC_API_KEY", "CODEX_API_KEY", "OPENAI_API_KEY"} {
		t.Setenv(name, " ")
	}
	for _, name := range variables {
		t.Setenv(name, "made-up")
	}
	name := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return policyfile.Load(name)
}

func claudeServices(url string, key policyfile.Credential) []policyfile.Service {
	return []policyfile.Service{
		{URL: url, Credential: key, Header: "x-api-key", Placeholder: "ANTHROPIC_API_KEY"},
		{URL: "https://api.anthropic.com/api/claude_code/", Credential: key, Header: "x-api-key", Methods: []string{"GET"}},
	}
}

func codexServices(url, variable string) []policyfile.Service {
	return []policyfile.Service{{URL: url, Credential: policyfile.Credential{Env: variable}, Placeholder: "CODEX_API_KEY"}}
}

func TestAnAgentsServices(t *testing.T) {
	const anthropic, openAI = "https://api.anthropic.com/v1/", "https://api.openai.com/v1/"
	inFile := policyfile.Credential{File: "/key"}
	for name, c := range map[string]struct {
		policy string
		keys   []string
		want   []policyfile.Service
	}{
		"the usual key": {
			"agent: claude", []string{"ANTHROPIC_API_KEY"},
			claudeServices(anthropic, policyfile.Credential{Env: "ANTHROPIC_API_KEY"}),
		},
		"the second variable": {"agent: codex", []string{"OPENAI_API_KEY"}, codexServices(openAI, "OPENAI_API_KEY")},
		"both variables": {
			"agent: codex", []string{"OPENAI_API_KEY", "CODEX_API_KEY"}, codexServices(openAI, "CODEX_API_KEY"),
		},
		"a key in a file": {
			"agent: claude\nservices: [{url: 'https://api.anthropic.com/v1', credential: {file: /key}}]", nil,
			claudeServices("https://api.anthropic.com/v1", inFile),
		},
		"the whole host": {
			"agent: claude\nservices: [{url: 'https://api.anthropic.com', credential: {file: /key}}]", nil,
			claudeServices("https://api.anthropic.com", inFile)[:1],
		},
		"a gateway": {
			"agent: codex\nservices: [{url: 'https://example.com/', credential: {env: K}, placeholder: CODEX_API_KEY}]",
			nil, codexServices("https://example.com/", "K"),
		},
		"a host with a similar name": {
			"agent: codex\nservices: [{url: 'https://api.openai.co', credential: {file: /key}}]",
			[]string{"CODEX_API_KEY"},
			append([]policyfile.Service{{URL: "https://api.openai.co", Credential: inFile}},
				codexServices(openAI, "CODEX_API_KEY")...),
		},
	} {
		t.Run(name, func(t *testing.T) {
			file, err := loadWithKeys(t, c.policy, c.keys...)
			require.NoError(t, err)
			assert.Equal(t, c.want, file.Services)
			require.NoError(t, file.UseAgent(""))
			assert.Equal(t, c.want, file.Services)
			assert.Equal(t, policy.Default().Encode(), file.Encode(), "what an image would hold")
		})
	}
}

func TestARunsAgentReplacesThePolicys(t *testing.T) {
	file, err := loadWithKeys(t, "agent: claude", "CODEX_API_KEY")
	require.NoError(t, err)
	require.NoError(t, file.UseAgent("codex"))
	assert.Equal(t, "codex", file.Agent)
	assert.Equal(t, codexServices("https://api.openai.com/v1/", "CODEX_API_KEY"), file.Services)
}

func TestOnlyARunNeedsTheKey(t *testing.T) {
	file, err := loadWithKeys(t, "agent: codex", "ANTHROPIC_API_KEY")
	require.NoError(t, err)
	require.ErrorContains(t, file.UseAgent(""), "codex needs an API key; export CODEX_API_KEY or OPENAI_API_KEY")
}

func TestAnUnknownAgentGetsTheNames(t *testing.T) {
	_, err := loadWithKeys(t, "version: 1\nagent: cloud")
	require.ErrorContains(t, err, `policy.yaml:2: agent: there is no built-in agent "cloud"; choose from claude, codex`)
}
