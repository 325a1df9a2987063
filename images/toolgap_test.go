package images_test

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// hooked runs a script in a bash that has the hook, and returns what it printed.
func hooked(t *testing.T, dir string, env []string, script string, args ...string) string {
	t.Helper()
	hook, err := filepath.Abs("toolgap.sh")
	require.NoError(t, err)
	cmd := exec.Command("bash", append([]string{"--norc", "-c", script, "bash"}, args...)...)
	cmd.Dir, cmd.Env = dir, append([]string{"BASH_ENV=" + hook, "PATH=" + t.TempDir(), "TZ=JST-9"}, env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestToolgapRecordIsJSONForAnyName(t *testing.T) {
	names := []string{"plain", `a"b\c`, "new\nline", "tab\t\x1b[2J\x7f", "x%s%n", "-n", "$(id)`id`", "'", "*", "é界🙂", "\xff\xc3", "\xed\xa0\x80", "\xc0\x80", "\x01"}
	source := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		name := make([]byte, 1+source.IntN(6))
		for i := range name {
			name[i] = byte(1 + source.IntN(255))
		}
		names = append(names, "x"+strings.ReplaceAll(string(name), "/", "_"))
	}
	for _, locale := range []string{"C", "C.UTF-8"} {
		dir := filepath.Join(t.TempDir(), "a \"folder\"\n")
		require.NoError(t, os.Mkdir(dir, 0o755))
		hooked(t, dir, []string{"SANDBOX_TOOLGAP_FILE=log", "LC_ALL=" + locale}, `for name; do "$name" a-password; done; :`, names...)
		log, err := os.ReadFile(dir + "/log")
		require.NoError(t, err)
		require.True(t, utf8.Valid(log))
		assert.NotContains(t, string(log), "a-password")
		lines := strings.Split(strings.TrimSuffix(string(log), "\n"), "\n")
		require.Len(t, lines, len(names))
		for i, name := range names {
			var record missingTool
			require.NoError(t, json.Unmarshal([]byte(lines[i]), &record), "%q", lines[i])
			assert.Equal(t, missingTool{Kind: "missing-tool", Argv: []string{asText(name)}, Cwd: dir, TS: record.TS}, record)
			ts, err := time.Parse(time.RFC3339, record.TS)
			require.NoError(t, err)
			assert.WithinDuration(t, time.Now(), ts, time.Hour, "the time is UTC's")
		}
	}
}

// asText reads what isn't UTF-8 as Latin-1.
func asText(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	var runes []rune
	for _, b := range []byte(name) {
		runes = append(runes, rune(b))
	}
	return string(runes)
}

func TestToolgapChangesNothingElse(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	for _, log := range []string{"", "log", "no/such/folder", "pipe", "."} {
		out := hooked(t, dir, []string{"SANDBOX_TOOLGAP_FILE=" + log}, `set -euC; REPLY=kept; absent || echo $? $REPLY`)
		assert.Equal(t, "bash: line 1: absent: command not found\n127 kept\n", out, log)
	}
	out, err := exec.Command("sh", "-ec", ". ./toolgap.sh; echo read").CombinedOutput()
	require.NoError(t, err)
	assert.Equal(t, "read\n", string(out))
}

type missingTool struct {
	Kind, Cwd, TS string
	Argv          []string
}
