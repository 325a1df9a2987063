package client

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
)

func TestAWrongCommandLineSaysWhy(t *testing.T) {
	for line, want := range map[string]string{
		"pr":                        `no command "pr"`,
		"pr merge 7":                `no command "pr merge"`,
		"pr edit --base main":       "not defined: -base",
		"pr create -t Two words":    `"words" is one argument too many`,
		"pr view 7 8":               `"8" is one argument too many`,
		"pr view --json title,body": "takes no list",
		"pr view 7 --json state":    "takes no list",
		"pr view -R acme/app":       "whole URL",
		"pr comment -b B -F file":   "only one of",
		"pr comment -F /dev/zero":   "at most 64 KiB",
		"issue view":                "number",
	} {
		_, err := parseForge(strings.Fields(line))
		assert.ErrorContains(t, err, want, line)
	}
}

func FuzzForgeArguments(f *testing.F) {
	f.Add("view -- --json -- 7")
	f.Add("checks https://h.example/a/b/pull/7/files#x --watch")
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "-F") || strings.Contains(line, "body-file") {
			t.Skip("it would read any file")
		}
		if c, err := parseForge(strings.Split("pr "+line, " ")); err == nil {
			require.Contains(t, forgeFlags, c.name)
		}
	})
}

func FuzzOthersTextStaysText(f *testing.F) {
	f.Add("a\x1b[2J\u009b\u202e\U000e0041\r\npass forged\x7f")
	f.Fuzz(func(t *testing.T, text string) {
		comments := []message.Comment{{Author: text, Time: text, State: text, Path: text, Body: text}}
		answer := message.Answer{URL: text, Title: text, Head: text, Body: text, Incomplete: text,
			Reviews: comments, Comments: comments, Logs: []message.Log{{Job: text, Text: text, Error: text}},
			Checks: []message.Check{{Result: message.Fail, Name: text, Summary: text, URL: text}}}
		for _, c := range []forgeCommand{{name: "pr view"}, {name: "pr checks"}, {json: true}} {
			out := c.format(answer)
			require.False(t, strings.ContainsFunc(out, func(r rune) bool {
				return r != '\n' && r != '\t' && !strconv.IsPrint(r)
			}), "%q", out)
			require.NotContains(t, out, "\npass")
			require.True(t, !c.json || json.Valid([]byte(out)))
		}
	})
}
