package toolgap

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/gate"
)

func TestRedactHidesCredentials(t *testing.T) {
	for arg, want := range map[string]string{
		"https://bot:s3cret@example.com/a.git":                 "https://REDACTED@example.com/a.git",
		"https://s3cret@example.com/a@b.git":                   "https://REDACTED@example.com/a@b.git",
		"https://bot:s3@cret@example.com/a":                    "https://REDACTED@example.com/a",
		"https://bot:s3/cret@example.com/a":                    "https://REDACTED@example.com/a",
		"ssh://git:s3cret@example.com/a":                       "ssh://REDACTED@example.com/a",
		"--repo=http://bot:s3cret@[::1]:80/a":                  "--repo=http://REDACTED@[::1]:80/a",
		"url.https://s3cret@a.example/.insteadOf=https://x@b/": "url.https://REDACTED@a.example/.insteadOf=https://REDACTED@b/",
		"https://example.com/a.git?private_token=s3cret":       "https://example.com/a.git?private_token=REDACTED",
		"http.proxy=bot:s3cret@example.com:3128":               "http.proxy=REDACTED@example.com:3128",
		"http.extraHeader=X-Anything: s3cret":                  "http.extraHeader=REDACTED",
		"http.https://example.com/.EXTRAHEADER=Cookie: s3cret": "http.https://example.com/.EXTRAHEADER=REDACTED",
		"Authorization: Bearer s3cret":                         "Authorization:REDACTED",
		"credential.helper=!f() { echo password=s3cret; }; f":  "credential.helper=!f() { echo password=REDACTED",
	} {
		assert.Equal(t, []string{want}, Redact([]string{arg}))
	}
}

func TestRedactLeavesTheRest(t *testing.T) {
	argv := []string{
		"git", "push", "HEAD@{1}:refs/heads/main", "ssh://git@example.com/a", "git@example.com:a.git",
		"https://example.com:8443/a@b", "wip/token:refs/heads/main", "wip/fix-token:main", "proxy", "",
	}
	assert.Equal(t, argv, Redact(argv))
}

func TestAppendWritesOneLineARecord(t *testing.T) {
	log := filepath.Join(t.TempDir(), "toolgap.jsonl")
	t.Setenv(gate.EnvToolgap, log)
	t.Chdir("/")
	for range 2 {
		require.NoError(t, Append(Record{Kind: KindGitDeny, Argv: []string{"a\nb", "https://s3cret@example.com"}, Rule: "push-lane"}))
	}
	data, err := os.ReadFile(log)
	require.NoError(t, err)
	lines := strings.Split(strings.TrimSuffix(string(data), "\n"), "\n")
	require.Len(t, lines, 2)

	var got map[string]any
	require.NoError(t, json.Unmarshal([]byte(lines[1]), &got))
	_, err = time.Parse(time.RFC3339, got["ts"].(string))
	require.NoError(t, err)
	delete(got, "ts")
	assert.Equal(t, map[string]any{"kind": "git-deny", "argv": []any{"a\nb", "https://REDACTED@example.com"}, "cwd": "/", "rule": "push-lane"}, got)
}

func TestAppendDoesNotWaitForAFIFO(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	t.Setenv(gate.EnvToolgap, fifo)
	assert.ErrorIs(t, Append(Record{Kind: KindGitDeny}), syscall.ENXIO)
}
