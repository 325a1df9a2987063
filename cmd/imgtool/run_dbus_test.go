package main_test

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/godbus/dbus/v5"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
)

const listedCall = "dbus: {allow: [{destination: org.example.App, interface: org.example.Greeter, member: Hello}]}"

// sessionBus starts a bus with two services. It returns its address and the count of their calls.
func (h *runHost) sessionBus() (address string, calls *atomic.Int32) {
	h.write("bus.conf", `<busconfig><listen>unix:path=%s/bus</listen><auth>EXTERNAL</auth>
		<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`, h.dir)
	daemon := exec.Command("dbus-daemon", "--config-file", h.dir+"/bus.conf", "--nofork", "--print-address")
	printed, err := daemon.StdoutPipe()
	require.NoError(h, err)
	require.NoError(h, daemon.Start())
	h.Cleanup(func() { _, _ = daemon.Process.Kill(), daemon.Wait() })
	address, err = bufio.NewReader(printed).ReadString('\n')
	require.NoError(h, err)
	address, calls = strings.TrimSpace(address), new(atomic.Int32)

	answer := func() (string, *dbus.Error) { return "answer " + strconv.Itoa(int(calls.Add(1))), nil }
	for _, name := range []string{"org.example.App", "org.example.Other"} {
		conn, err := dbus.Connect(address)
		require.NoError(h, err)
		h.Cleanup(func() { _ = conn.Close() })
		for _, face := range []string{"org.example.Greeter", "org.example.Admin"} {
			require.NoError(h, conn.ExportMethodTable(map[string]any{"Hello": answer, "Quit": answer}, "/", face))
		}
		_, err = conn.RequestName(name, 0)
		require.NoError(h, err)
	}
	return address, calls
}

// runDBus runs dbus-send as the user 1000, who is not the bus's.
func runDBus(h *runHost) {
	testenv.Need(h, "dbus-daemon", "dbus-send", "xdg-dbus-proxy")
	var files testimage.Files
	files.Program(h, "/usr/bin/dbus-send", "/usr/bin/dbus-send")
	layer, err := layers.FromEntries(files.Entries)
	require.NoError(h, err)
	img, err := layers.Append(testimage.Gated(h), layer, "dbus-send")
	require.NoError(h, err)
	h.image = runSave(h.T, img)
	address, calls := h.sessionBus()
	h.write("policy.yaml", listedCall)
	const call = `call() { dbus-send --session --print-reply --dest=org.example.$1 / org.example.$2; }; `
	onBus := func(script string, env ...string) *exec.Cmd {
		cmd := h.script(call+script, "--policy", "policy.yaml", "--audit", "audit.jsonl")
		cmd.Env = append(append(cmd.Env, "DBUS_SESSION_BUS_ADDRESS="+address, "XDG_RUNTIME_DIR="), env...)
		return cmd
	}

	// As a control, the bus itself answers all that the proxy refuses.
	h.sh("export DBUS_SESSION_BUS_ADDRESS='" + address + "'; " + call + "call App Greeter.Quit; call App Admin.Hello; call Other Greeter.Hello")
	stdout, stderr := h.finish(onBus(`call App Greeter.Hello
		exits 1 call App Greeter.Quit; exits 1 call App Admin.Hello; exits 1 call Other Greeter.Hello
		deny-gate rules; env; cat /proc/self/mountinfo`), 0)
	require.Contains(h, stdout, "answer 4")
	require.EqualValues(h, 4, calls.Load())
	require.Contains(h, stdout, "only these calls pass: `org.example.App org.example.Greeter.Hello`")
	require.NotContains(h, stdout, h.dir+"/bus")
	require.NotContains(h, stderr, "warning")
	require.Regexp(h, `^.* dbus refused org.example.App call org.example.Greeter.Quit at / \[dbus.allow\].*
.* org.example.App call org.example.Admin.Hello .*
.* org.example.Other call org.example.Greeter.Hello .*\n$`, h.says(0, "audit", "show", "audit.jsonl", "--kind", "dbus"))

	detached := h.command("--policy", "policy.yaml", "--name", "a", "-d", "--", "sleep", "600")
	detached.Env = onBus("").Env
	h.finish(detached, 0)
	h.in("a", call+"call App Greeter.Hello; exits 1 call App Greeter.Quit")
	h.says(0, "stop", "a")
	require.Contains(h, h.says(0, "audit", "show", "--run", "a", "--kind", "dbus"), "Greeter.Quit")

	// This xdg-dbus-proxy notes its process ID and becomes the real one.
	proxy, err := exec.LookPath("xdg-dbus-proxy")
	require.NoError(h, err)
	h.write("bin/xdg-dbus-proxy", "#!/bin/sh\necho $$ >%s/pid; exec %s \"$@\"", h.dir, proxy)
	h.sh("chmod +x bin/*")
	onPath := "PATH=" + h.dir + "/bin:" + os.Getenv("PATH")
	cmd := onBus(`call App Greeter.Hello >/dev/null; echo ready; read; exits 1 call App Greeter.Hello`, onPath)
	var said strings.Builder
	cmd.Stderr = &said
	input, err := cmd.StdinPipe()
	require.NoError(h, err)
	output, err := cmd.StdoutPipe()
	require.NoError(h, err)
	require.NoError(h, cmd.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(h, err)
	pid, err := strconv.Atoi(strings.TrimSpace(h.read("pid")))
	require.NoError(h, err)
	require.NoError(h, syscall.Kill(pid, syscall.SIGKILL))
	h.eventually("the proxy ends", func() bool { return syscall.Kill(pid, 0) != nil })
	_, err = input.Write([]byte("\n"))
	require.NoError(h, errors.Join(err, input.Close(), cmd.Wait()), &said)
	require.Contains(h, said.String(), "D-Bus is closed for the rest of this run")
	require.EqualValues(h, 6, calls.Load())

	refuses := func(cmd *exec.Cmd, why string) {
		stdout, stderr := h.finish(cmd, 2)
		require.Empty(h, stdout)
		require.Contains(h, stderr, why)
	}
	shared := h.command("--policy", "policy.yaml", "-v", "bin:/tools", "--", "echo", "ran")
	shared.Env = onBus("", onPath).Env
	refuses(shared, "the D-Bus proxy")
	refuses(onBus("echo ran", "DBUS_SESSION_BUS_ADDRESS="), "found no session bus")
	h.write("bin/xdg-dbus-proxy", "#!/bin/sh\necho broken >&2")
	refuses(onBus("echo ran", onPath), "starting xdg-dbus-proxy: broken")
	h.sh("rm bin/*; ln -s $(command -v runc git) bin")
	refuses(onBus("echo ran", "PATH="+h.dir+"/bin"), "install xdg-dbus-proxy")

	h.write("policy.yaml", "dbus: {allow: [{destination: org.freedesktop.systemd1, interface: org.freedesktop.systemd1.Manager, member: StartTransientUnit}]}")
	_, stderr = h.finish(onBus("true"), 0)
	require.Contains(h, stderr, "StartTransientUnit, with which the agent can start a process outside the container")

	h.write("policy.yaml", "dbus: {allow: []}")
	h.finish(onBus(`[ -z "$DBUS_SESSION_BUS_ADDRESS" ]; [ ! -e /run/deny-gate/bus.sock ]`), 0)
}
