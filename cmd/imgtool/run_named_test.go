package main_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/run"
)

// tool returns any imgtool command on the user's machine.
func (h *runHost) tool(args ...string) *exec.Cmd {
	cmd := h.command()
	cmd.Args = append([]string{h.imgtool}, args...)
	return cmd
}

// says requires an exit code of an imgtool command, and returns all that it printed.
func (h *runHost) says(code int, args ...string) string {
	h.Helper()
	stdout, stderr := h.finish(h.tool(args...), code)
	return stdout + stderr
}

// endRuns removes the test's runs and its daemon, before the test looks for what is left behind.
func (h *runHost) endRuns() {
	if _, err := os.Stat(h.home + "/imgtool/daemon"); err != nil {
		return
	}
	defer h.says(0, "daemon", "stop")
	if names, _ := h.tool("ps", "-aq").Output(); len(names) > 0 {
		h.says(0, append([]string{"rm", "-f"}, strings.Fields(string(names))...)...)
	}
}

// idle starts a named run that only waits.
func (h *runHost) idle(name string, flags ...string) {
	h.Helper()
	stdout, _ := h.finish(h.command(append(flags, "--name", name, "-d", "--", "sleep", "600")...), 0)
	require.Equal(h, name+"\n", stdout)
}

// in runs a script in a named run, as bash does in a new container.
func (h *runHost) in(name, script string) string {
	h.Helper()
	args := h.script(script).Args
	return h.says(0, append([]string{"exec", name}, args[slices.Index(args, "--"):]...)...)
}

func (h *runHost) status(name string) run.Status {
	h.Helper()
	var listing struct{ Runs []run.Status }
	require.NoError(h, json.Unmarshal([]byte(h.says(0, "ps", "-a", "--format", "json")), &listing))
	at := slices.IndexFunc(listing.Runs, func(r run.Status) bool { return r.Name == name })
	require.GreaterOrEqual(h, at, 0, "%v", listing)
	return listing.Runs[at]
}

func (h *runHost) eventually(what string, holds func() bool) {
	h.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		require.True(h, time.Now().Before(deadline), what)
	}
}

func runNamedRun(h *runHost) {
	h.checkout("app")
	h.write("policy.yaml", `git: {lanes: ["refs/heads/wip/{run}/*"]}`)
	first, _ := h.start(`env >~/env; echo problem >&2; trap 'exit 15' TERM; echo ready; while :; do sleep 0.1; done`,
		"--name", "fix", "--clone", "app", "--policy", "policy.yaml", "-e", "CHOSEN")
	require.NoError(h, first.Process.Signal(syscall.SIGHUP))
	h.ends(first, 129)
	status := h.status("fix")
	require.Equal(h, []string{"running", h.engine, h.dir + "/app"}, []string{status.State, status.Engine, status.Workspace})
	stdout, stderr := h.finish(h.tool("logs", "fix"), 0)
	require.Equal(h, "ready\n", stdout)
	require.Contains(h, stderr, "problem\n")
	require.Equal(h, h.in("fix", "sort ~/env"), h.says(0, "exec", "fix", "bash", "-c", "env | sort"))
	h.in("fix", `[ $PWD = /sandbox/workspaces/app ]; grep -q 'NoNewPrivs:.1' /proc/self/status; touch /tmp/lost
		git commit -q --allow-empty -m work; git worktree add -q ../beside; exits 86 git push origin HEAD:refs/heads/wip/other/x`)

	require.Contains(h, h.says(2, "rm", "fix"), "stop it first")
	require.Equal(h, "fix\n", h.says(0, "stop", "fix"))
	require.Equal(h, new(15), h.status("fix").ExitCode)
	require.Contains(h, h.says(2, "exec", "fix", "true"), "imgtool start fix")
	require.Contains(h, h.says(2, "rm", "fix"), "1 unpushed commit")

	require.Contains(h, h.says(7, "start", "-a", "fix", "--", "bash", "-ec", `[ -e ~/env ]; [ ! -e /tmp/lost ]; git -C ../beside status
		git push -q origin HEAD:refs/heads/wip/fix/x; exit 7`), "refs/heads/wip/fix/x")
	require.Equal(h, "work", h.sh("git -C app log -1 --format=%s wip/fix/x"))
	require.Equal(h, "fix\n", h.says(0, "rm", "fix"))
	require.NoDirExists(h, h.home+"/imgtool/runs/fix")
	require.Empty(h, h.says(0, "ps", "-aq"))
}

func runNamedWorkspace(h *runHost) {
	h.write("skills/a.md", "hi")
	owners := []string{"4321", "0"}
	if h.engine == "docker" {
		owners = owners[:1] // the test's daemon doesn't see the mount that maps root's folder
	}
	for _, owner := range owners {
		h.sh("install -d -o " + owner + " app" + owner)
		h.finish(h.script(`echo kept >~/file; cat ~/.tool/skills/a.md; touch ~/.tool/more made`, "--name", "w", "--workspace", "app"+owner,
			"-v", "skills:/home/agent/.tool/skills:ro"), 0)
		h.says(0, "start", "-a", "w", "--", "grep", "kept", "/home/agent/file")
		h.says(0, "rm", "w")
		require.Equal(h, owner, h.sh("stat -c %u app"+owner+"/made"))
	}
}

// onTerminal starts a command on a new terminal, and returns functions that type on it and read from it.
func (h *runHost) onTerminal(cmd *exec.Cmd, rows uint16) (terminal *os.File, press func(string), until func(string) string) {
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: rows, Cols: 97})
	require.NoError(h, err)
	h.Cleanup(func() { terminal.Close() })
	return terminal, func(keys string) {
		_, err := terminal.WriteString(keys)
		require.NoError(h, err)
	}, h.watch(cmd, terminal)
}

func runNamedTerminal(h *runHost) {
	const awaitSize = `until [ "$(stty size)" = "%d 97" ]; do sleep 0.1; done; echo $((n*7))x` + "\n"
	cmd := h.command("--name", "shell", "-e", "PS1=prompt> ", "--", "bash", "--norc")
	terminal, press, until := h.onTerminal(cmd, 31)
	until("prompt> ")
	press(`n=6; printf '\033[?1000;1006h\033[>1u\033[?10'; sleep 0.1; printf 00l; ` + fmt.Sprintf(awaitSize, 31))
	until("42x")
	require.NoError(h, terminal.Close())
	// The kernel and the shell each send a SIGHUP, and the later one may come at any moment.
	go func(process *os.Process) {
		for process.Signal(syscall.SIGHUP) == nil {
			runtime.Gosched()
		}
	}(cmd.Process)
	h.ends(cmd, 129)

	cmd = h.tool("attach", "shell")
	_, press, until = h.onTerminal(cmd, 40)
	require.Contains(h, until("\x1b[>1u"), "\x1b[?1000l\x1b[?1006h", "the new terminal gets the modes")
	press(fmt.Sprintf(awaitSize, 40))
	until("42x")
	press("\x10")
	press("\x11")
	until("imgtool attach shell")
	h.ends(cmd, 0)

	cmd = h.tool("exec", "-it", "shell", "bash", "--norc")
	_, press, until = h.onTerminal(cmd, 50)
	require.NotContains(h, until("prompt> "), "job control")
	press("n=2; " + fmt.Sprintf(awaitSize, 50) + "sh -c 'echo $((3*7))x; exec cat'\n")
	until("21x")
	press("\x03")
	until("prompt> ")
	press("exit 4\n")
	h.ends(cmd, 4)

	cmd = h.tool("attach", "shell")
	_, press, _ = h.onTerminal(cmd, 40)
	press("exit 5\n")
	h.ends(cmd, 5)
}

func runNamedStreams(h *runHost) {
	input := strings.Repeat("\x00\xff binary\n", 300_000)
	cmd := h.command("--name", "cat", "--", "cat")
	cmd.Stdin = strings.NewReader(input)
	stdout, _ := h.finish(cmd, 0)
	require.True(h, stdout == input)
	require.Equal(h, strings.Repeat("\x00\xff binary\n", 2), h.says(0, "logs", "-n", "2", "cat"))

	h.says(0, "start", "cat", "--", "bash", "-c", "until [ -e go ]; do sleep 0.05; done; echo last")
	cmd = h.tool("exec", "cat", "cat")
	cmd.Stdin = strings.NewReader(input)
	stdout, _ = h.finish(cmd, 0)
	require.True(h, stdout == input)
	require.Equal(h, "/tmp a b\nc", h.says(0, "exec", "-w", "/tmp", "cat", "-e", "CHOSEN", "bash", "-c", `echo -n "$PWD $CHOSEN"; sleep 600 &`))
	h.says(127, "exec", "cat", "missing")

	started := func(cmd *exec.Cmd, text string) (until func(string) string) {
		output, err := cmd.StdoutPipe()
		require.NoError(h, err)
		require.NoError(h, cmd.Start())
		until = h.watch(cmd, output)
		until(text)
		return until
	}
	const waits = `trap 'exit 9' INT; trap 'touch go; exit' HUP; echo ready; while :; do sleep 0.1; done 2>&-`
	cmd = h.tool("exec", "cat", "bash", "-c", waits)
	cmd.Stdin = strings.NewReader(input)
	started(cmd, "ready\n")
	require.NoError(h, cmd.Process.Signal(syscall.SIGINT))
	h.ends(cmd, 9) // though it takes none of its input

	cmd, follower := h.tool("exec", "cat", "bash", "-c", waits), h.tool("logs", "-f", "--tail", "1", "cat")
	started(cmd, "ready\n")
	until := started(follower, "binary\n")
	require.NoError(h, cmd.Process.Kill())
	until("last\n")
	h.ends(follower, 0)
}

func runStalledTerminal(h *runHost) {
	h.finish(h.command("--name", "a", "-dt", "--", "bash", "-c", "until [ -e go ]; do echo waiting; sleep 0.05; done; echo {1..300000}"), 0)
	cmd := h.tool("attach", "a")
	_, _, until := h.onTerminal(cmd, 30)
	until("waiting")
	require.NoError(h, cmd.Process.Signal(syscall.SIGSTOP))
	_ = h.tool("exec", "a", "touch", "go").Run() // the container may end first
	h.eventually("the command goes on", func() bool { return h.status("a").State == "exited" })
	require.Equal(h, new(0), h.status("a").ExitCode)
}

func runFolderGone(h *runHost) {
	h.checkout("app")
	h.sh("mkdir here")
	cmd := h.script("git commit -q --allow-empty -m work", "--name", "a", "--clone", "../app")
	cmd.Dir += "/here"
	h.finish(cmd, 0)
	h.sh("rmdir here; mv app moved")
	require.Contains(h, h.says(2, "rm", "a"), "1 unpushed commit")
	require.Contains(h, h.says(2, "start", "a"), "is gone; put a clone")
	h.sh("git clone -q moved app")
	h.says(0, "start", "-a", "a", "--", "git", "push", "origin", "HEAD:wip/saved")
	h.says(0, "rm", "a")
}

func runExecChecks(h *runHost) {
	h.repository("")
	h.sh("mkdir app")
	h.idle("a", "--policy", "policy.yaml", "--workspace", "app")
	require.Contains(h, h.says(12, "exec", "-e", "PATH=/usr/bin", "a", "true"), "[git-on-path]")
	require.Contains(h, h.says(2, "exec", "-e", "GIT_TOKEN", "a", "true"), "holds the credential")
	require.Contains(h, h.says(2, "exec", "a", "echo", upstream.Password), "holds the credential")
	require.Contains(h, h.says(2, "exec", "-e", "SANDBOX_EGRESS=external", "a", "true"), "run closes egress")

	h.in("a", `git credential-cache --socket ~/.own/socket store <<<$'protocol=https\nhost=example.com\nusername=a\npassword=b' >&- 2>&-
		[ -S ~/.own/socket ]`)
	h.in("a", "[ -S ~/.own/socket ]")
	short, err := os.MkdirTemp("", "")
	require.NoError(h, err)
	defer os.RemoveAll(short)
	runListen(h, "unix", short+"/s")
	require.NoError(h, os.Rename(short+"/s", h.dir+"/app/outside"))
	require.Contains(h, h.says(12, "exec", "a", "true"), "[control-sockets]")
}

func runNamedRefusals(h *runHost) {
	h.write("partial.yaml", `git: {lanes: ["refs/heads/{run}-*"]}`)
	for says, flags := range map[string][]string{
		"is no name":           {"--name", "../a"},
		`"" is no name`:        {"--name", ""},
		`"a.lock" is no name`:  {"--name", "a.lock"},
		"needs --name":         {"-d"},
		"is no key":            {"--name", "a", "--detach-keys", "alt-x"},
		"only UTF-8":           {"--name", "a", "-e", "A=\xff"},
		"regular file":         {"--name", "a", "--policy", "/dev/null"},
		"must be a whole part": {"--name", "a", "--policy", "partial.yaml"},
		"unknown engine":       {"--name", "a", "-d", "--engine", "other"},
		"imgtool's state":      {"-v", h.home + ":/state:ro"},
	} {
		stdout, stderr := h.finish(h.command(append(flags, "--", "echo", "ran")...), 2)
		require.Empty(h, stdout)
		require.Contains(h, stderr, says)
	}
	h.finish(h.command("--name", "a", "-d", "-e", "PATH=/usr/bin", "--", "true"), 12)
	left, err := filepath.Glob(h.home + "/imgtool/runs/*")
	require.NoError(h, err)
	require.Empty(h, left, "a run that never started leaves its name free")

	h.finish(h.command("--name", "a", "--", "bash", "-c", `git init -q a; touch a/work; trap '' TERM`), 0)
	_, stderr := h.finish(h.command("--name", "a", "--", "true"), 2)
	require.Contains(h, stderr, "already a run")
	h.says(0, "start", "a", "--", "bash", "-c", `trap '' TERM; touch ready; sleep 600`)
	h.in("a", "until [ -e ready ]; do sleep 0.05; done")
	require.Contains(h, h.says(2, "stop", "-t", "0", "missing", "a"), `no run "missing"`)
	require.Equal(h, new(137), h.status("a").ExitCode)
	require.Contains(h, h.says(2, "rm", "a"), "1 uncommitted change")
}

// runNamedWithoutRoot has an ordinary user of its own, whom only its mount namespace knows.
func runNamedWithoutRoot(h *runHost) {
	testenv.Need(h, "newuidmap", "setpriv", "unshare")
	h.checkout("app")
	h.sh(fmt.Sprintf(`chmod 755 ..; mkdir bin; cp %q* bin; cp -r %q image; echo nobody:200000:65536 >ids; chown -R nobody: .`, h.imgtool, h.image))
	h.write("script", `export HOME=$PWD XDG_CACHE_HOME= XDG_STATE_HOME= XDG_CONFIG_HOME= GIT_CONFIG_GLOBAL= TMPDIR=/tmp PATH=$PWD/bin:$PATH
		trap 'imgtool rm -f a || true; imgtool daemon stop' EXIT
		imgtool run image --engine runc --name a -d --clone app -- sleep 600
		imgtool exec a sh -c 'mkdir -p ~/mod/x; chmod 500 ~/mod; git -c user.name=A -c user.email=a@example.com commit --allow-empty -m work'
		imgtool stop a; imgtool rm a && exit 1
		imgtool start -a a -- git push origin HEAD:wip/x; imgtool rm a; git -C app log -1 --format=%%s wip/x; ls -A .local/state/imgtool/runs`)
	cmd := h.tool()
	cmd.Args = nil
	stdout, _ := h.finish(h.through(cmd, "unshare", "--mount", "sh", "-c", `mount --bind ids /etc/subuid && mount --bind ids /etc/subgid &&
		exec setpriv --reuid nobody --regid nogroup --clear-groups bash -e script`), 0)
	require.Contains(h, stdout, "\na\nwork\n")
	require.True(h, strings.HasSuffix(stdout, "\nwork\n"), stdout)
}
