package policyfile

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAForgesAPIIsFilledIn(t *testing.T) {
	const app = "url: https://h.example/a/b, forge: github, credential: {github_app: {id: 1, key: k"
	for entry, want := range map[string]string{
		"url: https://h.example/a/b":                                        "",
		"url: https://github.com/a/b.git, forge: GitHub":                    "https://api.github.com",
		"url: https://h.example/a/b, forge: github":                         "https://h.example/api/v3",
		"url: https://h.example/a/b/c.git/, forge: gitlab":                  "https://h.example/api/v4",
		"url: http://h.example:3000/a/b.git, forge: gitea":                  "http://h.example:3000/api/v1",
		"url: https://h.example/git/a/b, forge: gitea":                      "https://h.example/git/api/v1",
		"url: https://h.example/a/b, forge: gitea, api: https://i.example/": "https://i.example",
		app + ", api: https://i.example}}":                                  "https://i.example",
	} {
		file, err := parse("repositories: [{" + entry + "}]")
		require.NoError(t, err, entry)
		assert.Equal(t, want, file.Repositories[0].API, entry)
	}
}

func TestAMistakeAboutAForgeSaysWhatToWrite(t *testing.T) {
	for entry, want := range map[string]string{
		"url: git@h.example:a/b, forge: gitea":                "0.forge: a forge's API takes a token",
		"url: https://h.example/a/b, forge: gogs":             "0.forge: forge is github, gitlab or",
		"url: https://h.example/a/b, forge: Forgejo":          "0.forge: write gitea",
		"url: https://h.example/a/b, api: https://i.example":  "0.api: api needs forge",
		"url: https://h.example/b, forge: gitea":              "0.url: on a forge",
		"url: https://h.example/a/../b, forge: gitea":         "0.url: on a forge",
		"url: https://h.example/a/b, forge: gitea, api: /api": "0.api: write an https or http URL",
	} {
		_, err := parse("repositories: [{" + entry + "}]")
		assert.ErrorContains(t, err, want, entry)
	}
}
