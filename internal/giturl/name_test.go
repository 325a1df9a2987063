package giturl

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAForgesSpellingsHaveOneName(t *testing.T) {
	for want, spellings := range map[Name][]string{
		{"github.com", "acme/app"}: {
			"https://github.com/Acme/App.git", "org-1@github.com:acme/app.git", "ssh://git@ssh.github.com:443/acme/app",
		},
		{"gitlab.com", "a/b/c"}: {"https://gitlab.com/a/b/c", "ssh://git@altssh.gitlab.com:443/a/b/c.git"},
		{"dev.azure.com", "org/my project/app"}: {
			"https://org@dev.azure.com/org/My%20Project/_git/app", "git@ssh.dev.azure.com:v3/org/My%20Project/app",
			"https://org.visualstudio.com/DefaultCollection/My%20Project/_git/app",
			"org@vs-ssh.visualstudio.com:v3/org/My%20Project/app",
		},
		{"git.example.com", "key/app"}: {"https://me@git.example.com/scm/KEY/app.git", "ssh://git@git.example.com:7999/key/app.git"},
		{"git.example.com", "scm/app"}: {"https://git.example.com/scm/app.git"},
	} {
		for _, spelling := range spellings {
			u, err := Parse(spelling)
			require.NoError(t, err)
			require.Equal(t, want, u.Name(), spelling)
		}
	}
}
