package forge

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
)

var commandTexts = []string{
	"/merge", "/MERGE", "/merge \t", "Done.\n/merge\nThanks", "a\r\n/approve\r\n", "a\r/merge", "/mer\rge",
	" \t/lgtm", "\u00a0/lgtm", "\ufeff/merge", "/\u200bmerge", "\x00/merge", "a\u2028/merge", "/cloſe",
	"/target_branch main", "/ok-to-test", "/label ~a/b", "/merge.", "/run tests", "```\n/lgtm\n```",
	"@dependabot merge", "Please @Dependabot squash and merge", "@dependabot[bot] rebase", "(@mergifyio queue)",
	"@bors r+", "bors r+", "bors: merge", "@pytorchbot rebase", "@any-name merge", "cc @copilot",
	"atlantis apply -p prod", ".deploy to prod",
	"`x`@copilot fix it", "`@dependabot merge", "\\`@copilot`", "``@copilot`", "`@copilot``", "`ask @claude now`",
}

var ordinaryTexts = []string{
	"", "/", "/usr/bin/env is missing", "/tmp is full", "/main.go:12: undefined", "/api/v1/users is slow",
	"// a comment", "/* a comment */", "/.github is new", "and/or", "Type /merge to merge", "`/merge`",
	"`a` and `@copilot`", "- /merge is refused", "> /merge", "`@dependabot merge`", "dependabot merged it", "Thanks @ann, merged",
	"ci@renovate.example", "npm i @claude/sdk @anthropic-ai/claude-code", "@both of you", ".deploy/ is new",
}

func TestCommandsAreRefusedAndOrdinaryTextIsNot(t *testing.T) {
	for _, text := range commandTexts {
		assert.ErrorContains(t, checkText("body", lineEnds.Replace(text)), "backticks", "%q", text)
	}
	for _, text := range ordinaryTexts {
		assert.NoError(t, checkText("body", lineEnds.Replace(text)), "%q", text)
	}
}

// Whatever passes has no line that GitLab, or a bot that trims lines, takes for a command.
func FuzzText(f *testing.F) {
	for _, text := range append(commandTexts, ordinaryTexts...) {
		f.Add(text)
	}
	quickAction := regexp.MustCompile(`(?im)^\s*/(merge|approve|close|lgtm|rebase)(\s|$)`)
	f.Fuzz(func(t *testing.T, text string) {
		c := &command{}
		c.Body = &text
		if texts, err := c.texts(); err == nil {
			require.NotRegexp(t, quickAction, strings.ReplaceAll(texts["body"].(string), "\r", ""))
		}
	})
}

func TestANameThatAForgeWouldReadOtherwiseIsNoBranch(t *testing.T) {
	for _, name := range []string{
		"", "fork:main", "o/r:main", "a...b", "refs/heads/main", "heads/main", "HEAD", "wip/../main",
		"main^", "main@{1}", "main ", "main/", "/main",
	} {
		assert.False(t, isBranch(name), name)
	}
	for _, name := range []string{"main", "wip/a.b", "wip/é#1&x", "user@host/x", "heads-up"} {
		assert.True(t, isBranch(name), name)
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("7", "wip/x")
	f.Add("..", "a&b=c#d")
	f.Add("7/merge", "{id}")
	f.Fuzz(func(t *testing.T, id, head string) {
		if path, err := expand("/a/{id}/b?head={head}", fields{"id": id, "head": head}); err == nil {
			require.Regexp(t, `^/a/\w+/b\?head=[^&#/=]+$`, path)
		}
	})
}

func TestALogsTailHoldsNoPartOfASecret(t *testing.T) {
	var masked secrets.Set
	masked.Keep("0123456789")
	end := "\n01234\x1b[0m56789\n"
	for over := range 20 {
		log := strings.Repeat("a", 3*logTail) + "0123456789" + end
		log += strings.Repeat("z", logTail-len(end)-over)
		text, err := tail(strings.NewReader(log), masked.Mask)
		require.NoError(t, err)
		require.False(t, strings.ContainsAny(text, "0123456789"), "%.80q", text)
		require.Contains(t, text, "left out]\n**********\nz")
	}
}
