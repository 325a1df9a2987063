package main_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/gitshim"
)

func TestExplain(t *testing.T) {
	testenv.Need(t, "git")
	dir := t.TempDir()
	repo, edited := filepath.Join(dir, "app"), filepath.Join(dir, "app", "file")
	require.NoError(t, exec.Command("git", "init", "-q", repo).Run())
	require.NoError(t, os.WriteFile(edited, nil, 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "own.yaml"),
		[]byte("git:\n  lanes: [refs/heads/topic]\n  workspaces: ["+dir+"]\n  real: /only/in/the/image/git\n"), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "bad.yaml"), []byte("git:\n  lane: []\n"), 0o644))
	explain := func(args string) (code int, stdout, stderr string) {
		var out, errOut bytes.Buffer
		cmd := exec.Command(testenv.Imgtool(t), append([]string{"explain"}, strings.Fields(args)...)...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = repo, &out, &errOut
		_ = cmd.Run() // the exit code is what is tested
		return cmd.ProcessState.ExitCode(), out.String(), errOut.String()
	}

	for _, test := range []struct {
		args string
		code int
		says string
	}{
		{"-- git status", 0, "ALLOW git status"},
		{"-- git push origin main", 1, "rule: push-protected"},
		{"git push --force", 1, "rule: push-force"},
		{"-- git clean -f", 1, "rule: clean-force"},
		{"--policy ../own.yaml -- git clean -f", 0, "work tree: "},
		{"--policy ../own.yaml -- git push origin HEAD:refs/heads/topic", 0, "refs/heads/topic"},
		{"--policy ../own.yaml -- git push origin HEAD:refs/heads/wip/a", 1, "instead: push to refs/heads/topic"},
		{"--policy ../bad.yaml -- git status", 2, "bad.yaml:2"},
		{"--format xml -- git status", 2, "use text or json"},
		{"-- git push", 2, "No configured push destination"},
		{"-- ls", 2, "needs a git command"},
		{"", 2, "needs a git command"},
	} {
		code, said, stderr := explain(test.args)
		if test.code == 2 {
			assert.Empty(t, said, test.args)
			said = stderr
		}
		assert.Equal(t, test.code, code, test.args)
		assert.Contains(t, said, test.says, test.args)
	}
	assert.FileExists(t, edited)

	_, stdout, _ := explain("--format json -- git commit -n")
	var report gitshim.Report
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	assert.Equal(t, []any{1, "DENY", "no-verify"}, []any{report.Version, report.Decision, string(report.Rule)})
}
