package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Engine sets up runc, podman or docker for the test, isolated from the machine's own containers.
// For the last two it sets variables, so the test can't be parallel, though its subtests can.
func Engine(t testing.TB, name string) {
	t.Helper()
	switch name {
	case "docker":
		Docker(t)
	case "podman":
		Podman(t)
	default:
		NeedRoot(t)
		Need(t, name)
	}
}

// Docker starts a dockerd for the test and points DOCKER_HOST at it. The daemon has namespaces of
// its own, so its bridges, firewall rules and mounts end with it, and no route leads out.
func Docker(t testing.TB) {
	t.Helper()
	NeedRoot(t)
	Need(t, "docker", "dockerd", "unshare", "setpriv", "ip")
	dir := shortTempDir(t)
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	defer log.Close()
	host := "unix://" + filepath.Join(dir, "docker.sock")
	// An empty /run hides the machine's containerd, and an empty /etc/docker its settings.
	const script = `mount -t tmpfs tmpfs /run && mkdir -p /etc/docker && mount -t tmpfs tmpfs /etc/docker &&
		ip link set lo up && exec dockerd "$@"`
	daemon := exec.Command("setpriv", "--pdeathsig", "TERM", "unshare", "--net", "--mount", "sh", "-c", script, "sh",
		"--host", host, "--pidfile", filepath.Join(dir, "pid"), "--data-root", filepath.Join(dir, "data"), "--exec-opt", "native.cgroupdriver=cgroupfs")
	daemon.Stdout, daemon.Stderr = log, log
	require.NoError(t, daemon.Start())
	ended := make(chan struct{})
	go func() {
		_ = daemon.Wait() // an early end is reported below
		close(ended)
	}()
	t.Cleanup(func() {
		_ = daemon.Process.Signal(syscall.SIGTERM)
		<-ended
	})
	t.Setenv("DOCKER_HOST", host)
	t.Setenv("DOCKER_CONTEXT", "")
	t.Setenv("DOCKER_TLS_VERIFY", "")
	for exec.Command("docker", "version").Run() != nil {
		select {
		case <-ended:
			text, _ := os.ReadFile(log.Name())
			Missing(t, "dockerd does not start here:\n%s", text)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// DockerPID returns the process ID of the daemon that Docker has started.
func DockerPID(t testing.TB) string {
	t.Helper()
	pid, err := os.ReadFile(filepath.Join(filepath.Dir(strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")), "pid"))
	require.NoError(t, err)
	return string(pid)
}

// Podman gives the test a Podman with empty storage, through CONTAINERS_CONF and
// CONTAINERS_STORAGE_CONF. Its containers need neither systemd nor CAP_SYS_RESOURCE, and by default
// get no network, since a network of Podman's would change this machine's firewall.
func Podman(t testing.TB) {
	t.Helper()
	NeedRoot(t)
	Need(t, "podman", "runc")
	dir := shortTempDir(t)
	for variable, text := range map[string]string{"CONTAINERS_CONF": podmanConf, "CONTAINERS_STORAGE_CONF": podmanStorageConf} {
		path := filepath.Join(dir, variable)
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, text, dir), 0o600))
		t.Setenv(variable, path)
	}
	t.Cleanup(func() {
		out, err := exec.Command("podman", "rm", "--all", "--force", "--time", "0").CombinedOutput()
		require.NoError(t, err, "%s", out)
	})
}

const podmanConf = `[containers]
netns = "none"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[network]
network_config_dir = "%[1]s/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "%[1]s/tmp"
`

const podmanStorageConf = `[storage]
driver = "overlay"
graphroot = "%[1]s/data"
runroot = "%[1]s/run"
[storage.options.overlay]
skip_mount_home = "true"
`

// shortTempDir makes a folder without the test's name, as a socket's path is limited to 107 bytes.
func shortTempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "engine")
	require.NoError(t, err)
	t.Cleanup(func() {
		// Podman's own clean-up process may still be writing there.
		require.Eventually(t, func() bool { return os.RemoveAll(dir) == nil }, time.Minute, 10*time.Millisecond)
	})
	return dir
}
