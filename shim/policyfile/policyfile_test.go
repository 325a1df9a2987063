package policyfile

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

func parse(text string) (*File, error) {
	doc, err := yamlfile.Parse("/etc/p.yaml", []byte(text))
	if err != nil {
		return nil, err
	}
	return FromDoc(doc)
}

func TestVersion1FileHoweverItIsSaved(t *testing.T) {
	t.Setenv("HOME", "/home/owner")
	want := &File{
		Policy: policy.Policy{
			Version: 1,
			Git:     policy.Git{Lanes: []string{"refs/heads/wip/*"}, Protected: []string{"refs/heads/release"}, Workspaces: []string{"/work"}, Real: "/bin/git"},
			Launch:  policy.Launch{User: "1001", AllowSockets: []string{"/run/agent.sock"}},
			Egress:  policy.Egress{Allow: []string{"api.example.com:443", "*.example.org:443", "192.0.2.0/24:5432"}},
		},
		Repositories: []Repository{
			{URL: "https://git.example.com/acme/app.git", Credential: Credential{File: "/etc/token.txt", Username: "007"}, CAFile: "/etc/company.pem"},
			{URL: "git@git.example.com:acme/lib.git", Credential: Credential{SSHKey: "/home/owner/.ssh/agent"}, KnownHosts: "/etc/hosts"},
		},
		NamesRealGit: true, NamesUser: true,
	}
	data, err := os.ReadFile("testdata/v1.yaml")
	require.NoError(t, err)
	clean := string(data)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)

	for form, text := range map[string]string{
		"clean":            clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + clean,
		"UTF-16":           utf16,
		"trailing spaces":  strings.ReplaceAll(clean, "\n", "  \n"),
		"document markers": "---\n" + clean + "---\n",
		"quoted version":   strings.Replace(clean, "version: 1", `version: "1"`, 1),
		"version 1.0":      strings.Replace(clean, "version: 1", `version: 1.0`, 1),
	} {
		got, err := parse(text)
		require.NoError(t, err, form)
		assert.Equal(t, want, got, form)
	}
}

func TestAnEmptyFileIsTheDefaultPolicy(t *testing.T) {
	for _, text := range []string{"", "# nothing yet\n", "git:\n", "{}", "git: {real: }\nlaunch: {user: }"} {
		got, err := parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, &File{Policy: policy.Default()}, got, text)
	}
}

func TestAMistakeGetsItsLineAndASuggestion(t *testing.T) {
	repository := "repositories:\n- url: "
	for text, want := range map[string]string{
		"git:\n  lane: []":                                            `:2: git: unknown key "lane"; did you mean "lanes"?`,
		"\nlanes: []":                                                 `:2: unknown key "lanes"; indent it under "git"`,
		"colour: red":                                                 `:1: unknown key "colour"; the keys here are agent, dbus, egress, files, git, launch, repositories, services, version`,
		"git:\n  <<: {lans: []}":                                      `:2: git: unknown key "lans"`,
		"git:\n  lanes: refs/x":                                       `:2: git.lanes: found one value where a list belongs`,
		"git: [a]":                                                    `:1: git: found a list where a map belongs`,
		"git:\n  lanes:\n  - refs/x\n  -":                             `:4: git.lanes.1: this entry is empty`,
		"git:\n  lanes:\n  - refs/x\n  - wip/*":                       `:4: git.lanes.1: "wip/*" is not a full ref name; for a branch write "refs/heads/wip/*"`,
		"git:\n  protected: [refs/heads/a refs/heads/b]":              `:2: git.protected.0: "refs/heads/a refs/heads/b" is not a ref name`,
		"git:\n  protected: [refs/heads/release/]":                    `for all below it write "refs/heads/release/*"`,
		"git:\n  protected: [refs/heads/release\u00a0]":               `git.protected.0: "refs/heads/release\u00a0" is not a ref name`,
		"git:\n  protected: [refs/heads/release\u200b]":               `git.protected.0: "refs/heads/release\u200b" is not a ref name`,
		"git:\n  lanes:\n  - !refs/x":                                 `:3: YAML takes a leading ! as a tag`,
		"\ufeffgit: {lanes: [refs/é, ! refs/x]}":                      `:1: YAML takes a leading ! as a tag`,
		"git:\r\n  lanes:\r\n  - ! refs/x":                            `:3: YAML takes a leading ! as a tag`,
		"git:\n  workspaces: [/work/*]":                               `name the path itself`,
		"git:\n\tlanes: []":                                           `:2: found character that cannot start any token; indent with spaces`,
		"git: {}\ngit: {}":                                            `:2: mapping key "git" already defined at line 1`,
		"git: {}\n---\ngit: {}":                                       `:2: a second document starts here`,
		"version: 2":                                                  `:1: version: this release reads version 1, not 2`,
		"later: key\nversion: 2":                                      `:2: version: this release reads version 1, not 2`,
		"version: 1.5":                                                `:1: version: found "1.5"; write a whole number`,
		"launch:\n  user: agent":                                      `:2: launch.user: "agent" is not a numeric UID:GID`,
		"egress:\n  allow:\n  - *.example.org:443":                    `:3: did not find expected alphabetic or numeric character; quote a value that starts with *`,
		"egress:\n  allow:\n  - example.org: 443":                     `:3: egress.allow.0: found a map where one value belongs`,
		"egress:\n  allow:\n  - example.org":                          `:3: egress.allow.0: "example.org" needs one port`,
		"# caf\xe9\nversion: 1":                                       `save the file as UTF-8`,
		repository + "/srv/app.git":                                   `:2: repositories.0.url: write the repository's clone URL`,
		repository + "ext::sh":                                        `:2: repositories.0.url: write the repository's clone URL`,
		repository + "https://s3cret@example.com/a":                   `take the user and password out`,
		repository + "example.com:a\n  credential: {env: T}":          `:3: repositories.0.credential: an ssh URL takes ssh_key`,
		repository + "https://example.com/a\n  credential: {env: $T}": `the variable's name alone`,
		repository + "https://example.com/a\n  credential: {env: T, file: t}": `give only one of`,
		repository + "https://example.com/a\n  credential: s3cret":            `:3: repositories.0.credential: found one value where a map belongs`,
		strings.Repeat("#", 1<<20+1):                                          `larger than the limit of 1 MiB`,
	} {
		_, err := parse(text)
		if assert.ErrorContains(t, err, want) {
			assert.True(t, strings.HasPrefix(err.Error(), "/etc/p.yaml:"), err)
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}
}

func TestAPolicyInsideAnotherDocument(t *testing.T) {
	doc, err := yamlfile.Parse("spec.yaml", []byte("packages: [a]\npolicy:\n  git:\n    real: git\n"))
	require.NoError(t, err)
	_, err = FromDoc(doc.Sub("policy"))
	assert.EqualError(t, err, `spec.yaml:4: policy.git.real: "git" is not an absolute path`)
}

func TestAMergedKeyCountsAsSet(t *testing.T) {
	file, err := parse("<<: {git: {<<: [{lanes: []}, {real: /bin/git}]}}\nlaunch: {<<: {user: '7:7'}}")
	require.NoError(t, err)
	assert.True(t, file.NamesRealGit && file.NamesUser)

	_, err = parse("git:\n  <<:\n    real: /bin/git\n    lanes: [main]")
	assert.ErrorContains(t, err, "p.yaml:4: git.lanes.0: ")
	_, err = parse("&all {<<: *all}")
	assert.ErrorContains(t, err, "contains itself")
}

func TestAnEndlessFileIsRefused(t *testing.T) {
	_, err := Load("/dev/zero")
	assert.ErrorContains(t, err, "limit of 1 MiB")
}
