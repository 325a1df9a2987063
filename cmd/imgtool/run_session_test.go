package main_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
)

// watch returns a function that reads a running command's output up to the end of a text.
func (h *runHost) watch(cmd *exec.Cmd, output io.Reader) func(text string) string {
	stuck := time.AfterFunc(5*time.Minute, func() { _ = cmd.Process.Kill() })
	h.Cleanup(func() { stuck.Stop(); _ = cmd.Process.Kill() })
	reader := bufio.NewReader(output)
	return func(text string) string {
		h.Helper()
		var seen []byte
		for !strings.HasSuffix(string(seen), text) {
			c, err := reader.ReadByte()
			require.NoError(h, err, "waiting for %q after %q", text, seen)
			seen = append(seen, c)
		}
		return string(seen)
	}
}

// start returns once the script has printed "ready", and gives what it printed before.
func (h *runHost) start(script string, flags ...string) (*exec.Cmd, string) {
	cmd := h.command(append(flags, "--", "bash", "-c", script)...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(h, err)
	require.NoError(h, cmd.Start())
	return cmd, strings.TrimSuffix(h.watch(cmd, stdout)("ready\n"), "ready\n")
}

func (h *runHost) ends(cmd *exec.Cmd, code int) {
	h.Helper()
	_ = cmd.Wait()
	require.Equal(h, code, cmd.ProcessState.ExitCode())
}

func runTerminal(h *runHost) {
	cmd := h.command("-e", "PS1=prompt> ", "--", "bash", "--norc")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
	require.NoError(h, err)
	defer terminal.Close()
	until := h.watch(cmd, terminal)
	press := func(keys string) {
		_, err := terminal.WriteString(keys)
		require.NoError(h, err)
	}
	require.NotContains(h, until("prompt> "), "job control")
	// Docker sets the size a moment after the start.
	press(`until [ "$(stty size)" = "31 97" ]; do sleep 0.1; done; sh -c 'echo $((6*7))x; exec cat'` + "\n")
	until("42x")
	press("\x03")
	until("prompt> ")
	press("exit 7\n")
	h.ends(cmd, 7)
}

func runSignal(h *runHost) {
	cmd := h.command("--", "bash", "-c", `trap 'echo interrupted' INT; trap 'exit 15' TERM; echo ready; while :; do sleep 0.1; done`)
	stdout, err := cmd.StdoutPipe()
	require.NoError(h, err)
	require.NoError(h, cmd.Start())
	until := h.watch(cmd, stdout)
	until("ready\n")
	require.NoError(h, cmd.Process.Signal(syscall.SIGINT))
	until("interrupted\n")
	require.NoError(h, cmd.Process.Signal(syscall.SIGTERM))
	h.ends(cmd, 15)
}

func runStubborn(h *runHost) {
	cmd, _ := h.start(`trap '' TERM; echo ready; sleep 600`)
	require.NoError(h, cmd.Process.Signal(syscall.SIGTERM))
	h.ends(cmd, 137)
}

// runClosedPipe must leave nothing behind, like every case.
func runClosedPipe(h *runHost) {
	reader, writer, err := os.Pipe()
	require.NoError(h, err)
	defer writer.Close()
	cmd := h.command("--", "bash", "-c", "echo ready; yes >&2")
	cmd.Stdout, cmd.Stderr = writer, writer
	require.NoError(h, cmd.Start())
	h.watch(cmd, reader)("y\ny\n")
	reader.Close()
	require.Error(h, cmd.Wait())
}

// runExec enters this run's own container as its owner would, past the entrypoint.
func runExec(h *runHost) {
	_, url := h.repository("")
	cmd, _ := h.start("echo ready; sleep 600", "--policy", "policy.yaml")
	enter := []string{h.engine, "exec"}
	if h.engine == "runc" {
		enter = append(enter, h.runcContainer())
	} else {
		id, _ := h.finish(exec.Command(h.engine, "ps", "--quiet"), 0)
		enter = append(enter, strings.TrimSpace(id))
	}
	stdout, _ := h.finish(exec.Command(enter[0], append(enter[1:], "bash", "-c", `id -u; env; grep -E '^(Cap|NoNew)' /proc/self/status
		/usr/bin/git clone -q `+url+` app && /usr/bin/git -C app push origin :main 2>&1; true`)...), 0)
	require.True(h, strings.HasPrefix(stdout, "1000\n"), stdout)
	require.NotRegexp(h, `Cap...:\t0*[1-9a-f]|NoNewPrivs:\t0|GIT_TOKEN`, stdout)
	require.Contains(h, stdout, "NoNewPrivs:\t1")
	require.Contains(h, stdout, "[remote rejected] main", "it reaches the keeper, under the same rules")

	require.NoError(h, cmd.Process.Signal(syscall.SIGTERM))
	h.ends(cmd, 143)
	if h.engine == "runc" {
		require.Empty(h, h.runcContainer())
	} else {
		left, _ := h.finish(exec.Command(h.engine, "ps", "--all", "--quiet"), 0)
		require.Empty(h, left)
	}
}

// runcContainer returns the container whose bundle lies in this test's cache.
func (h *runHost) runcContainer() string {
	list, _ := h.finish(exec.Command("runc", "list"), 0)
	for line := range strings.Lines(list) {
		if strings.Contains(line, h.cache) {
			return strings.Fields(line)[0]
		}
	}
	return ""
}
