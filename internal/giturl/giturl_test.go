package giturl

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for text, want := range map[string][5]string{
		"https://example.com/a/My%20App.git/": {"https", "", "example.com", "443", "/a/My App.git"},
		"HTTP://[2001:db8::1]:8080/~me/app":   {"http", "", "2001:db8::1", "8080", "/~me/app"},
		"ssh://me@example.com:2222/~me/app":   {"ssh", "me", "example.com", "2222", "~me/app"},
		"git@example.com:acme/app.git":        {"ssh", "git", "example.com", "22", "acme/app.git"},
		"me@corp@example.com:app/":            {"ssh", "me@corp", "example.com", "22", "app"},
		"example.com:/srv/a@b[1]:c.git":       {"ssh", "", "example.com", "22", "/srv/a@b[1]:c.git"},
		"example.com:/":                       {"ssh", "", "example.com", "22", "/"},
		"git@[2001:db8::1]:app":               {"ssh", "git", "2001:db8::1", "22", "app"},
		"git@[::1]:app":                       {"ssh", "git", "::1", "22", "app"},
	} {
		got, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, URL{Scheme: want[0], User: want[1], Host: want[2], Port: want[3], Path: want[4]}, got)
	}
}

func TestParseRefusesOtherTransports(t *testing.T) {
	for _, text := range []string{
		"", "app", "/srv/app.git", "./a:b", ":app", "example.com:", "git@[::1]:", "ext::sh",
		"git://example.com/app", "file:///srv/app", "https:///app", "https://example.com:x/app",
	} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
}

func TestParseNotesCredentialsAndQueries(t *testing.T) {
	for text, want := range map[string][2]bool{
		"https://token@example.com/app": {true, false},
		"ssh://me:pw@example.com/app":   {true, false},
		"https://example.com/app?a=b":   {false, true},
		"https://example.com/app#main":  {false, true},
	} {
		got, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, [2]bool{got.HasCredential, got.HasQuery}, text)
	}
}

func TestEitherURLOfAForgeStandsForBoth(t *testing.T) {
	for _, text := range []string{"https://example.com/acme/app.git", "git@example.com:acme/app.git"} {
		u, err := Parse(text)
		require.NoError(t, err)
		assert.Subset(t, u.Aliases(), []string{
			"https://example.com/acme/app", "git@example.com:acme/app", "ssh://git@example.com/acme/app",
		})
	}
}
