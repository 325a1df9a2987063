package main_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policy"
)

var rootCapabilities = []string{"CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP", "CAP_CHOWN", "CAP_NET_ADMIN", "CAP_NET_RAW"}

// statuses prints each different line about privilege, of the command and of every thread of PID 1.
const statuses = `grep -hE '^(Uid|Gid|Groups|Cap|NoNewPrivs)' /proc/self/status /proc/1/task/*/status | sort -u | xargs`

func TestRootIsGivenUp(t *testing.T) {
	b := newContainer(t)
	b.asRoot(rootCapabilities...)
	b.policy(func(p *policy.Policy) { p.Launch.User = "1000:2000" })
	const none = "0000000000000000"
	require.Equal(t, "CapAmb: "+none+" CapBnd: "+none+" CapEff: "+none+" CapInh: "+none+" CapPrm: "+none+
		" Gid: 2000 2000 2000 2000 Groups: NoNewPrivs: 1 Uid: 1000 1000 1000 1000\n", b.succeeds("bash", "-c", statuses))
	require.Equal(t, "/home/agent /opt/deny-gate/bin/sandbox-egress-init\n", b.succeeds("bash", "-c", `echo $HOME $(readlink /proc/1/exe) >/dev/stdout`))
	b.env("HOME=/chosen")
	require.Equal(t, "/chosen\n", b.succeeds("printenv", "HOME"))
}

func TestARecheckPutsTheGateFirstAndChecksAgain(t *testing.T) {
	b := newContainer(t)
	const recheck = "exec " + gate.Entrypoint + " " + gate.RecheckFlag
	require.Equal(t, gate.Bin+":/usr/bin same\n",
		b.succeeds("bash", "-c", `PATH=/usr/bin:`+gate.Bin+`; `+recheck+` sh -c 'echo $PATH $([ $$ = $0 ] && echo same)' $$`))
	b.write("/plain", "echo no first line $1", 0o755)
	require.Equal(t, "no first line a\n", b.succeeds("bash", "-c", recheck+" /plain a"))
	require.Empty(t, b.succeeds("bash", "-c", recheck))
	require.Equal(t, "PATH="+gate.Bin+"\n", b.succeeds("bash", "-c", "(env -i "+recheck[len("exec "):]+" /usr/bin/env; true); true"))

	stdout, stderr, code := b.run("bash", "-c", `git() { /usr/bin/git "$@"; }; export -f git; `+recheck+" echo ran")
	require.Equal(t, gate.ExitRefused, code, stdout)
	require.Contains(t, stderr, "[git-on-path]")

	b.env(gate.EnvEgress + "=external")
	stdout, stderr, code = b.run("bash", "-c", "export DOCKER_HOST=tcp://localhost:2375; "+recheck+" echo ran")
	require.Equal(t, gate.ExitRefused, code, stdout)
	require.Contains(t, stderr, "DOCKER_HOST names a daemon")
}

func TestTheRecheckFlagSparesNoLaunchItsChecks(t *testing.T) {
	b := newContainer(t)
	b.spec.Process.NoNewPrivileges = true
	require.Equal(t, gate.Entrypoint+"\n", b.succeeds(gate.RecheckFlag, "readlink", "/proc/1/exe"))
	b.asRoot(rootCapabilities...)
	b.spec.Linux.Namespaces = []specs.LinuxNamespace{{Type: "network"}, {Type: "mount"}} // It is not PID 1.
	require.Equal(t, "1000\n", b.succeeds(gate.RecheckFlag, "id", "-u"))
}

func TestAnUnknownUserGetsAHome(t *testing.T) {
	b := newContainer(t)
	b.env("HOME=/home/agent", "XDG_CACHE_HOME=/cache")
	require.Equal(t, "/home/agent /cache\n", b.succeeds("bash", "-c", "echo $HOME $XDG_CACHE_HOME"))
	b.spec.Process.User.UID = 4321
	require.Regexp(t, `^/tmp/home-\d+\n$`, b.succeeds("bash", "-c", "touch ~/file; echo $HOME $XDG_CACHE_HOME"))
}

func TestAmbientCapabilitiesAreDropped(t *testing.T) {
	b := newContainer(t)
	all := rootCapabilities
	b.spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: all, Permitted: all, Effective: all, Inheritable: all, Ambient: all}
	require.Equal(t, "<nil> <nil>\n", b.succeeds(probe, "privileges"))
	require.NotRegexp(t, `Cap(Amb|Eff|Inh|Prm): 0*[1-9a-f]|NoNewPrivs: 0`, b.succeeds("bash", "-c", statuses))
}

// AppArmor gives this error under crun with no_new_privs.
func TestDeniedSignalsRefuseTheLaunchInsteadOfHangingIt(t *testing.T) {
	b := newContainer(t)
	b.spec.Process.NoNewPrivileges = true
	b.spec.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{
		{Names: []string{"tgkill"}, Action: specs.ActErrno, ErrnoRet: new(uint(unix.EACCES))},
	}}
	b.refuses(launch.CheckPrivileges, "may not signal")
}

func TestSetuidGivesNothing(t *testing.T) {
	b := newContainer(t)
	id, err := os.ReadFile("/usr/bin/id")
	require.NoError(t, err)
	b.write("/id", string(id), 0o755|os.ModeSetuid)
	require.Equal(t, "1000\n", b.succeeds("/id", "-u"))
}

func TestExitCodes(t *testing.T) {
	b := newContainer(t)
	b.write("/tools/data", "", 0o644)
	b.write("/tools/noise", "\x00\x01", 0o755)
	b.env(b.spec.Process.Env[0] + ":/tools")
	for _, c := range []struct {
		command []string
		code    int
		says    string
	}{
		{[]string{"--", "true"}, 0, ""},
		{[]string{"sh", "-c", "exit 42"}, 42, ""},
		{[]string{"sh", "-c", "kill -KILL $$"}, 137, ""},
		{[]string{"sh", "-c", "sleep 600 & exit 3"}, 3, ""},
		{nil, 127, "no command"},
		{[]string{"no-such\ntool"}, 127, "command not found"},
		{[]string{"/no/such/tool"}, 127, "command not found"},
		{[]string{"data"}, 126, "permission denied"},
		{[]string{"/tools/data"}, 126, "permission denied"},
		{[]string{"/tools"}, 126, "permission denied"},
		{[]string{"noise"}, 126, "exec format error"},
	} {
		_, stderr, code := b.run(c.command...)
		require.Equal(t, c.code, code, "%q: %s", c.command, stderr)
		require.Contains(t, stderr, c.says)
		require.LessOrEqual(t, strings.Count(stderr, "\n"), 1)
	}
}

func TestCommandGetsItsInputAndNothingElse(t *testing.T) {
	b := newContainer(t)
	b.env("ODD=a b\n=c")
	cmd := b.command("bash", "-c", `cat; printf '[%s]' "$ODD" "$@"; ls /proc/$$/fd | xargs; grep -E '^Sig(Ign|Blk)' /proc/self/status`, "-", "", "--help")
	cmd.Stdin = strings.NewReader("input")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err)
	// Under make, the C library's own signals 32 and 33 arrive ignored.
	require.Regexp(t, `^input\[a b\n=c]\[]\[--help]0 1 2( 3)?\nSigBlk:\t0+\nSigIgn:\t0{7}[01][08]0{7}\n$`, string(out))
}

func TestOrphansAreReaped(t *testing.T) {
	// A zombie keeps its folder in /proc, and an orphan's exit code is not the command's.
	script := `for i in $(seq 50); do pids+=" $( (exit 9) & echo $!)"; done
		for pid in $pids; do while [ -e /proc/$pid ]; do sleep 0.01; done; done`
	newContainer(t).succeeds("timeout", "120", "bash", "-c", script)
}

// outputReader reads what a running container prints.
type outputReader struct {
	*testing.T
	*bufio.Reader
}

func watch(t *testing.T, cmd *exec.Cmd, output io.Reader) outputReader {
	stuck := time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill(); _ = output.(io.Closer).Close() })
	t.Cleanup(func() { stuck.Stop() })
	return outputReader{t, bufio.NewReader(output)}
}

// until returns the output up to the end of the text.
func (s outputReader) until(text string) string {
	s.Helper()
	var seen []byte
	for !strings.HasSuffix(string(seen), text) {
		c, err := s.ReadByte()
		require.NoError(s, err, "waiting for %q after %q", text, seen)
		seen = append(seen, c)
	}
	return string(seen)
}

func (b *container) start(args ...string) (*exec.Cmd, outputReader) {
	cmd := b.command(args...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, cmd.Start())
	return cmd, watch(b.T, cmd, stdout)
}

func exitCode(cmd *exec.Cmd) int {
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

func TestSignalsAreForwarded(t *testing.T) {
	cmd, out := newContainer(t).start(probe, "signals")
	out.until("ready\n")
	for _, sig := range []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, 37} {
		require.NoError(t, cmd.Process.Signal(sig))
		require.Equal(t, sig.String()+"\n", out.until("\n"))
	}
	require.NoError(t, cmd.Process.Signal(unix.SIGTERM))
	require.Equal(t, 143, exitCode(cmd))
}

func TestInterruptEndsAWaitingScript(t *testing.T) {
	cmd, out := newContainer(t).start("bash", "-c", "sh -c 'echo ready; exec sleep 600'; echo went on")
	out.until("ready\n")
	require.NoError(t, cmd.Process.Signal(unix.SIGINT))
	require.Equal(t, 130, exitCode(cmd))
}

func (b *container) startOnTerminal(args ...string) (*exec.Cmd, outputReader, func(keys string)) {
	b.spec.Process.Terminal = true
	cmd := b.command(args...)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 80})
	require.NoError(b, err)
	b.Cleanup(func() { terminal.Close() })
	return cmd, watch(b.T, cmd, terminal), func(keys string) {
		_, err := terminal.WriteString(keys)
		require.NoError(b, err)
	}
}

func TestShellHasJobControl(t *testing.T) {
	b := newContainer(t)
	b.asRoot(rootCapabilities...)
	b.env("PS1=prompt> ", "TERM=dumb")
	cmd, out, press := b.startOnTerminal("bash", "--norc")
	require.NotContains(t, out.until("prompt> "), "job control")
	press("sh -c 'echo $((6*7)) >$(tty); exec cat'\n")
	out.until("42")
	press("\x1a")
	require.Contains(t, out.until("prompt> "), "Stopped")
	press("kill -KILL %1; sh -c 'echo $((7*7)); exec cat'\n")
	out.until("49")
	press("\x03")
	out.until("prompt> ")
	press("exit\n")
	require.Equal(t, 130, exitCode(cmd))
}

func TestKeysReachACommandOnce(t *testing.T) {
	cmd, out, press := newContainer(t).startOnTerminal(probe, "signals")
	out.until("ready")
	press("\x03")
	out.until(unix.SIGINT.String())
	require.NoError(t, cmd.Process.Signal(unix.SIGUSR1))
	require.NotContains(t, out.until(unix.SIGUSR1.String()), unix.SIGINT.String())
	require.NoError(t, cmd.Process.Signal(unix.SIGTERM))
	require.Equal(t, 143, exitCode(cmd))
}

func TestCtrlZDoesNotFreezeTheContainer(t *testing.T) {
	cmd, out, press := newContainer(t).startOnTerminal("bash", "-c", `echo ready; read -r line; echo "read $line"`)
	out.until("ready")
	press("\x1a")
	out.until("^Z")
	press("on\n")
	out.until("read on")
	require.Zero(t, exitCode(cmd))
}
