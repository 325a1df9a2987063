package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

func TestAudit(t *testing.T) {
	const head = "b4f2e11ab69c0cf8db7c37ac660dcf281d2bc20a420bec584dbe7101c4b00110"
	intact, dir := filepath.Join(testenv.Checkout(), "shim/audit/testdata/v1.jsonl"), t.TempDir()
	log, err := os.ReadFile(intact)
	require.NoError(t, err)
	lines := strings.SplitAfter(string(log), "\n")
	for name, text := range map[string]string{"cut": lines[0], "torn": string(log) + lines[0][:30], "gap": lines[0] + strings.Join(lines[2:], "")} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"verify", intact}, 0, "intact records: 6\nhead: " + head},
		{[]string{"verify", "torn", "--head", head}, 0, "unfinished record"},
		{[]string{"verify", "cut", "--head", head}, 1, "cut off"},
		{[]string{"verify", "gap"}, 1, "BROKEN at line 2: record 2 was removed"},
		{[]string{"verify", "cut", "--head", ""}, 2, "--head is empty"},
		{[]string{"verify", "cut", "--head", "abc"}, 2, "not a head hash"},
		{[]string{"verify", "missing"}, 2, "no such file"},
		{[]string{"verfy", intact}, 2, "verfy"},
		{[]string{"show", intact}, 0, "denial refused (reported from inside) git push origin main"},
		{[]string{"show", "gap"}, 0, `to allow it: egress: {allow: ["api.example.net:443"]}`},
	} {
		cmd := exec.CommandContext(t.Context(), testenv.Imgtool(t), append([]string{"audit"}, c.args...)...)
		cmd.Dir = dir
		out, _ := cmd.CombinedOutput()
		require.Equal(t, c.code, cmd.ProcessState.ExitCode(), "%v: %s", c.args, out)
		require.Contains(t, string(out), c.want)
	}
}
