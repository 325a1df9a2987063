package remote

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAddresses(t *testing.T) {
	for text, want := range map[string]address{
		"https://git.example.com/a/My%20App.git/": {"https", "", "git.example.com", "443", "/a/My App.git"},
		"git@git.example.com:acme/app.git":        {"ssh", "git", "git.example.com", "22", "acme/app.git"},
		"git.example.com:/srv/a@b[1].git":         {"ssh", "", "git.example.com", "22", "/srv/a@b[1].git"},
		"git@[2001:db8::1]:app":                   {"ssh", "git", "2001:db8::1", "22", "app"},
		"ssh://me@git.example.com:2222/~me/app":   {"ssh", "me", "git.example.com", "2222", "~me/app"},
	} {
		got, err := parseAddress(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestEitherURLOfAForgeStandsForBoth(t *testing.T) {
	for _, text := range []string{"https://git.example.com/acme/app.git", "git@git.example.com:acme/app.git"} {
		a, err := parseAddress(text)
		require.NoError(t, err)
		require.Subset(t, (&Remote{URL: text, address: a}).Spellings(),
			[]string{"https://git.example.com/acme/app", "git@git.example.com:acme/app", "ssh://git@git.example.com/acme/app"})
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add("git@[::1]:a")
	f.Add("ssh://h/-a")
	f.Fuzz(func(t *testing.T, text string) {
		if a, err := parseAddress(text); err == nil {
			require.NotEmpty(t, a.host)
			require.NotRegexp(t, "^-", a.path, "upstream would take it for an option")
			require.Equal(t, Stem(text), (&Remote{URL: text, address: a}).Spellings()[0])
		}
	})
}
