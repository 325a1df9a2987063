package main_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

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
	t.Setenv("XDG_STATE_HOME", dir)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "imgtool/audit"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "imgtool/audit/audit.jsonl"), log, 0o600))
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
		{[]string{"show", "gap"}, 0, `to allow it: egress: {allow: ["api.example.net:443"]} run=k3x7q2ma`},
		{[]string{"show", "gap", "--run", "other"}, 0, "BROKEN line 2: 3 "},
		{[]string{"show", "--kind", "psuh"}, 2, `--kind "psuh" is none of`},
		{[]string{"show", "--outcome", "denied"}, 2, `--outcome "denied" is none of`},
		{[]string{"show", "--format", "yaml"}, 2, `--format "yaml" is none of`},
		{[]string{"show", "--until", "noon"}, 2, "is not a time"},
		{[]string{"rotate", "missing"}, 2, "no such file"},
		{[]string{"rotate", "gap"}, 2, "is broken"},
		{[]string{"rotate"}, 0, "audit.jsonl.upto-000000000006\n"},
		{[]string{"verify", "--head", head}, 0, "intact records: 7\n"},
		{[]string{"show", "--summary"}, 0, "pushed       https://git.example.com/acme/app.git refs/heads/wip/fix 5f1c0e7a9b\n"},
		{[]string{"show", "--summary", "--kind", "fetch,push", "--outcome", "allowed", "--format", "json"}, 0, `"records":2,`},
		{[]string{"show", "--summary", "--since", "2026-12-25T19:51:24.6584Z", "--until", "2026-12-25T19:51:24.6585Z"}, 0, " 2 records"},
		{[]string{"show", "--format", "json"}, 0, string(log)},
		{[]string{"prune"}, 2, "keep"},
		{[]string{"prune", "--keep", "-1"}, 2, "can't keep"},
		{[]string{"prune", "--keep", "0"}, 0, "audit.jsonl.upto-000000000006\n"},
		{[]string{"verify"}, 0, "the records up to 6 were pruned\nintact records: 2\n"},
	} {
		cmd := exec.CommandContext(t.Context(), testenv.Imgtool(t), append([]string{"audit"}, c.args...)...)
		cmd.Dir = dir
		out, _ := cmd.CombinedOutput()
		require.Equal(t, c.code, cmd.ProcessState.ExitCode(), "%v: %s", c.args, out)
		require.Contains(t, string(out), c.want)
	}
}

func TestAuditStopsAtASignalWhileBlockedOnAPipe(t *testing.T) {
	imgtool := testenv.Imgtool(t)
	for verb, signal := range map[string]os.Signal{"show": os.Interrupt, "verify": syscall.SIGTERM} {
		pipe := filepath.Join(t.TempDir(), "pipe")
		require.NoError(t, syscall.Mkfifo(pipe, 0o600))
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		cmd := exec.CommandContext(ctx, imgtool, "audit", verb, pipe)
		require.NoError(t, cmd.Start())
		// This returns once the command has opened its end.
		writer, err := os.OpenFile(pipe, os.O_WRONLY, 0)
		require.NoError(t, err)
		defer writer.Close()
		require.NoError(t, cmd.Process.Signal(signal))
		_ = cmd.Wait()
		require.Equal(t, 2, cmd.ProcessState.ExitCode(), verb)
	}
}
