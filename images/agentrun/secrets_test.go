package agentrun

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/imgtool/imgtool/internal/secretmatch"
)

func TestAnEncodedCopyIsFound(t *testing.T) {
	const token = `made+up/token="5f>?1c"~ &`
	standard := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	copies := func(token string) map[string]string {
		inURL := "https://" + url.UserPassword("bot", token).String() + "@example.com/a"
		inJSON, _ := json.Marshal(token)
		wrapped := standard(strings.Repeat("x", 50) + token)
		return map[string]string{
			".git/config":                      "[log]\nformat = 100%\n[remote \"origin\"]\nurl = " + inURL,
			".git-credentials":                 strings.ToLower(inURL),
			".git/modules/lib/a/config":        "extraheader = AUTHORIZATION: basic " + standard("x:"+token),
			".npmrc":                           "//example.com/:_auth=" + standard("bot:"+token) + "\nemail=a@example.com",
			".yarnrc.yml":                      "npmAuthIdent: " + standard(token),
			".docker/config.json":              `{"auth": "` + strings.ReplaceAll(standard("robot:"+token), "/", `\/`) + `"}`,
			".gitconfig":                       `password = "` + strings.ReplaceAll(token, `"`, `\"`) + `"`,
			".env":                             "T=key_x" + base64.RawURLEncoding.EncodeToString([]byte(token)),
			".env.local":                       wrapped[:76] + "\r\n" + wrapped[76:],
			".netrc":                           "password=" + url.QueryEscape(token),
			"config.json":                      string(inJSON),
			"hosts.yml":                        token,
			".git/worktrees/x/config.worktree": token,
			".git/modules/lib/a/modules/third/party/b/config": token,
			".envrc": "URL=" + standard(inURL),
		}
	}
	for name := range copies(token) {
		t.Run(name, func(t *testing.T) {
			enter(t)
			write(t, "app-conf/token.txt", token)
			for _, gitDir := range []string{"", "worktrees/x", "modules/lib/a", "modules/lib/a/modules/third/party/b"} {
				require.NoError(t, os.MkdirAll("app/.git/"+gitDir, 0o755))
				write(t, "app/.git/"+gitDir+"/HEAD", "")
			}
			require.NoError(t, os.MkdirAll(filepath.Dir("app/"+name), 0o755))
			options := Options{Policy: "app-conf/policy.yaml", Workspace: "app"}

			write(t, "app/"+name, copies(strings.Replace(token, "up", "in", 1))[name])
			_, err := NewPlan(options)
			require.NoError(t, err, "another token is not the policy's")

			write(t, "app/"+name, copies(token)[name])
			_, err = NewPlan(options)
			assert.ErrorContains(t, err, name+`" holds the credential`)
			_, err = NewPlan(Options{Policy: options.Policy, Mounts: []string{filepath.Dir("app/"+name) + ":/tool:ro"}})
			assert.ErrorContains(t, err, name+`" holds the credential`)
			_, err = NewPlan(Options{Policy: options.Policy, Env: []string{"COPY=" + copies(token)[name]}})
			assert.ErrorContains(t, err, `--env "COPY" holds the credential`)
		})
	}
}

func FuzzACopyIsFoundAmongAnyText(f *testing.F) {
	f.Add("_auth=", "s3cret/+%41 pass", "\nnext")
	f.Add("100%zz x", "\xff\x00 binary\\n", "A")
	f.Fuzz(func(t *testing.T, before, secret, after string) {
		if len(secret) < secretmatch.MinSize {
			return
		}
		for _, encoded := range []string{secret, " " + url.PathEscape(secret), base64.URLEncoding.EncodeToString([]byte(secret))} {
			assert.True(t, secretmatch.Found(secret, readings(before+encoded+after)...), "%q", encoded)
		}
	})
}

func TestACopyIsFoundHoweverEitherIsSaved(t *testing.T) {
	enter(t)
	const key = "first-line\nsecond-line"
	windows := strings.ReplaceAll(key, "\n", "\r\n") + "\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	forms := []string{key, "\ufeff" + windows, wide}
	for _, original := range forms {
		write(t, "app-conf/token.txt", original)
		_, err := NewPlan(Options{Policy: "app-conf/policy.yaml", Env: []string{"KEY=" + windows}})
		require.ErrorContains(t, err, "holds the credential", "%q", original)
		for _, copied := range forms {
			write(t, "app/.env", copied)
			_, err := NewPlan(Options{Policy: "app-conf/policy.yaml", Workspace: "app"})
			require.ErrorContains(t, err, "holds the credential", "%q as %q", original, copied)
		}
	}
	t.Setenv("TOKEN", "\ufeff"+secret+"\r")
	_, err = NewPlan(Options{Policy: write(t, "env.yaml", repository("credential: {env: TOKEN}")), Env: []string{"COPY=" + secret}})
	require.ErrorContains(t, err, "holds the credential")
}
