package main_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policy"
)

// socketIn makes a socket's file, on which nothing listens, in a new folder, and returns the
// folder.
func (b *container) socketIn(name string) string {
	folder := b.TempDir()
	require.NoError(b, os.MkdirAll(filepath.Dir(folder+name), 0o755))
	require.NoError(b, unix.Mknod(folder+name, unix.S_IFSOCK|0o660, 0))
	return folder
}

// addManyFolders adds more folders than one search reads.
func (b *container) addManyFolders(folder string) string {
	for i := range 300 {
		require.NoError(b, os.MkdirAll(fmt.Sprintf("%s/%d/%d", folder, i, i), 0o755))
	}
	return folder
}

func TestControlSockets(t *testing.T) {
	const deep = "/0/0/0/agent.7"
	variable := func(setting string) func(*container) {
		return func(b *container) {
			b.mount(b.addManyFolders(b.socketIn(deep)), "/big", "ro")
			b.env(setting)
		}
	}
	for name, c := range map[string]struct {
		socket string
		mask   func(*container)
	}{
		"usual place": {"/var/run/docker.sock", func(b *container) { b.mount(b.socketIn("/s")+"/s", "/var/run/docker.sock", "rw") }},
		"any name":    {"/opt/my notes.txt", func(b *container) { b.mount(b.socketIn("/s")+"/s", "/opt/my notes.txt", "ro") }},
		"folder":      {"/x/bk/buildkitd.sock", func(b *container) { b.mount(b.socketIn("/bk/buildkitd.sock"), "/x", "ro") }},
		"host's root": {"/host/run/user/1000/podman/podman.sock", func(b *container) {
			b.mount(b.addManyFolders(b.socketIn("/run/user/1000/podman/podman.sock")), "/host", "ro")
		}},
		"host's tmp":  {"/host/tmp/tmux-1000/default", func(b *container) { b.mount(b.addManyFolders(b.socketIn("/tmp/tmux-1000/default")), "/host", "ro") }},
		"crowded tmp": {"/tmp/ssh-x/agent.7", func(b *container) { b.mount(b.addManyFolders(b.socketIn("/ssh-x/agent.7")), "/tmp", "ro") }},
		"home":        {"/h/.docker/run/docker.sock", func(b *container) { b.mount(b.addManyFolders(b.socketIn("/.docker/run/docker.sock")), "/h", "ro") }},
		"unlistable": {"/c/containerd.sock", func(b *container) {
			folder := b.socketIn("/containerd.sock")
			require.NoError(b, os.Chmod(folder, 0o711))
			b.mount(folder, "/c", "ro")
		}},
		"ssh variable":    {"/big" + deep, variable("SSH_AUTH_SOCK=/big" + deep)},
		"docker variable": {"/big" + deep, variable("DOCKER_HOST=unix:///big" + deep)},
		"dbus variable":   {"/big" + deep, variable("DBUS_SESSION_BUS_ADDRESS=unix:path=/big" + deep + ",guid=1")},
		"tmux variable":   {"/big" + deep, variable("TMUX=/big" + deep + ",12,0")},
		"abstract":        {"@/tmp/dbus-x y", func(b *container) { b.join().echo("unix/@/tmp/dbus-x y") }},
	} {
		t.Run(name, func(t *testing.T) {
			b := newContainer(t)
			c.mask(b)
			b.policy(func(p *policy.Policy) { p.Launch.AllowSockets = []string{"/other.sock"} })
			b.refuses(launch.CheckSockets, c.socket)
			b.policy(func(p *policy.Policy) { p.Launch.AllowSockets = []string{c.socket} })
			b.succeeds("true")
		})
	}
}

func TestAllowedSocketByAnotherPath(t *testing.T) {
	b := newContainer(t)
	b.symlink("/run", "/var/run")
	b.mount(b.socketIn("/docker.sock"), "/run", "ro")
	b.policy(func(p *policy.Policy) { p.Launch.AllowSockets = []string{"/var/run/docker.sock"} })
	b.env("SSH_AUTH_SOCK=/not/mounted")
	b.succeeds("true")
}

func TestDaemonOnTCP(t *testing.T) {
	b := newContainer(t)
	b.env("DOCKER_HOST=tcp://localhost:2375")
	b.succeeds("true")
	b.env(gate.EnvEgress + "=external")
	b.refuses(launch.CheckSockets, "DOCKER_HOST")
	b.policy(func(p *policy.Policy) { p.Egress.Allow = []string{"localhost:2375"} })
	b.succeeds("true")
}
