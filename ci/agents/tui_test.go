//go:build linux

package agents

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testmodel"
)

// terminal is the socket of a private tmux, which gives a command a pty and draws its screen.
type terminal string

func startInTerminal(t *testing.T, cmd *exec.Cmd) terminal {
	testenv.Need(t, "tmux")
	term := terminal(filepath.Join(cmd.Dir, "tmux"))
	start := term.command(append([]string{
		"-f", "/dev/null", "new-session", "-d", "-x", "120", "-y", "50", "sh", "-c", `"$@"; echo "exit code $?"; read _`, "sh",
	}, cmd.Args...)...)
	start.Dir, start.Env = cmd.Dir, cmd.Env
	finish(t, start, 0)
	t.Cleanup(func() { _ = term.command("kill-server").Run() })
	return term
}

func (term terminal) command(args ...string) *exec.Cmd {
	return exec.Command("tmux", append([]string{"-S", string(term)}, args...)...)
}

func (term terminal) waitFor(t *testing.T, text string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		screen := finish(t, term.command("capture-pane", "-p"), 0)
		if strings.Contains(screen, text) {
			return
		}
		require.True(t, time.Now().Before(deadline), "the screen lacks %q:\n%s", text, screen)
	}
}

// enter types a line. It presses Enter once, which a dialog would take for itself.
func (term terminal) enter(t *testing.T, line string) {
	t.Helper()
	finish(t, term.command("send-keys", "-l", line), 0)
	term.waitFor(t, line)
	time.Sleep(500 * time.Millisecond) // any sooner, and the key would count as part of a paste
	finish(t, term.command("send-keys", "Enter"), 0)
}

func (f *fixture) tui(t *testing.T, a agent) {
	task := f.model.Script(testmodel.Step{Command: "touch /tmp/file && echo $(du -sm ~ | cut -f1) MB at home"})
	log := filepath.Join(t.TempDir(), "audit.jsonl")
	term := startInTerminal(t, f.command(t, "run", a.name, "--engine", "runc", "--clone", newCheckout(t), "--audit", log))
	term.waitFor(t, a.ready)
	term.enter(t, task.Prompt)
	term.waitFor(t, testmodel.Answer)
	term.enter(t, "/exit")
	term.waitFor(t, "exit code 0")

	seen := task.Seen()
	assert.Equal(t, key, seen.Key)
	assert.True(t, strings.Contains(seen.Request, "refs/heads/wip/*"), "the first request lacks the lanes")
	require.Len(t, seen.Results, 1)
	assert.Regexp(t, `\b\d\d? MB at home`, seen.Results[0], "the agent should not copy itself there")
	assert.Equal(t, a.refusedInTUI, unsuccessful(t, log))
}

// resume closes a named run's terminal, attaches in another, stops the run, and goes on with its session.
func (f *fixture) resume(t *testing.T, a agent) {
	const first = "Remember the word marmalade."
	defer finish(t, f.command(t, "daemon", "stop"), 0)
	term := startInTerminal(t, f.command(t, "run", a.name, "--engine", "runc", "--clone", newCheckout(t), "--name", a.name))
	defer finish(t, f.command(t, "rm", "--force", a.name), 0)
	term.waitFor(t, a.ready)
	term.enter(t, first)
	term.waitFor(t, testmodel.Answer)
	finish(t, term.command("kill-server"), 0)

	term = startInTerminal(t, f.command(t, "attach", a.name))
	term.waitFor(t, testmodel.Answer)
	finish(t, term.command("send-keys", "C-p", "C-q"), 0)
	term.waitFor(t, "exit code 0")
	finish(t, f.command(t, "stop", a.name), 0)

	task := f.model.Script(testmodel.Step{Command: "deny-gate ask packages.example.com:443 --why 'for the tests' --timeout 0s"})
	again := map[string][]string{claude.name: {"claude", "-c", "-p"}, codex.name: {"codex", "exec", "resume", "--last"}}[a.name]
	finish(t, f.command(t, slices.Concat([]string{"start", "-a", a.name, "--"}, again, []string{task.Prompt})...), 0)
	seen := task.Seen()
	assert.True(t, strings.Contains(seen.Request, first), "the session is lost")
	assert.True(t, strings.Contains(seen.Request, "deny-gate ask"), "the agent is not told how to ask")
	assert.Contains(t, seen.Results[0], "the request stays open")
}
