package agents

var table = []Agent{
	{
		Name: "claude",
		URL:  "https://api.anthropic.com/v1/", Header: "x-api-key", Placeholder: "ANTHROPIC_API_KEY",
		SettingsURL: "https://api.anthropic.com/api/claude_code/",
		Keys:        []string{"ANTHROPIC_API_KEY"},
		env: []string{
			"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
			"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1",
		},
		files: map[string]string{
			"/etc/claude-code/.claude/rules/deny-gate.md": "{briefing}",
			"/etc/claude-code/managed-settings.d/deny-gate.json": `{
  "permissions": {"defaultMode": "bypassPermissions"},
  "skipDangerousModePermissionPrompt": true,
  "enableAllProjectMcpServers": true,
  "skipWebFetchPreflight": true
}
`,
			// Claude Code knows an approved key by its last 20 characters: here, the keeper's dummy's.
			"~/.claude.json": `{
  "hasCompletedOnboarding": true,
  "customApiKeyResponses": {"approved": ["the-deny-gate-keeper"]},
  "projects": {{"workspace"}: {"hasTrustDialogAccepted": true}}
}
`,
		},
	},
	{
		Name: "codex",
		URL:  "https://api.openai.com/v1/", Placeholder: "CODEX_API_KEY",
		Keys: []string{"CODEX_API_KEY", "OPENAI_API_KEY"},
		files: map[string]string{
			"/etc/codex/requirements.toml": `additional_developer_instructions = {"briefing"}` + "\n",
			"/etc/codex/config.toml": `approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
features.api_key_model_discovery = false
features.daemon_auto_start = false
projects.{"workspace"}.trust_level = "trusted"
`,
			// codex exec refuses to start unless a folder above has this file. Git sees no repository in it.
			"/sandbox/.git/HEAD": "This is no repository. It lets codex exec start outside of one.\n",
			// The TUI ignores the variable, and without this file asks how to sign in.
			"~/.codex/auth.json": `{"OPENAI_API_KEY": "held-by-the-deny-gate-keeper"}` + "\n",
		},
	},
}
