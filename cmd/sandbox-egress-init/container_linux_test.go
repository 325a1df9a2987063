package main_test

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policy"
)

// buildDir holds the real shim and entrypoint. The entrypoint only measures the gate's other files,
// so any bytes stand in for those.
var buildDir string

// probe is where a container sees the test binary, which acts as a command there.
const probe = "/probe"

func TestMain(m *testing.M) {
	if os.Args[0] == probe {
		runProbe(os.Args[1], os.Args[2:])
		return
	}
	var err error
	if buildDir, err = os.MkdirTemp("", "entrypoint-test-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

var buildGate = sync.OnceValue(func() error {
	build := func(pkg, to, ldflags string) error {
		cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w"+ldflags, "-o", buildDir+to, pkg)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	}
	if err := build("../deny-gate-git", gate.Shim, ""); err != nil {
		return err
	}
	var ldflags string
	for variable, name := range map[string]string{
		"shim": gate.Shim, "proofs": gate.Proofs, "keeper": gate.Keeper, "client": gate.Client, "ssh": gate.SSH, "profile": gate.Profile,
		"page": gate.Page,
	} {
		if name != gate.Shim {
			if err := writeFile(buildDir+name, "# "+variable+"\n", 0o755); err != nil {
				return err
			}
		}
		body, err := os.ReadFile(buildDir + name)
		if err != nil {
			return err
		}
		ldflags += fmt.Sprintf(" -X main.%sSum=%x", variable, sha256.Sum256(body))
	}
	return build(".", gate.Entrypoint, ldflags)
})

// writeFile replaces a file, which may be a hard link that other tests share.
func writeFile(name, body string, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	if err := os.RemoveAll(name); err != nil {
		return err
	}
	return os.WriteFile(name, []byte(body), mode)
}

// container is a runc container of the gate and this machine's /usr, whose every setting a test can
// change.
type container struct {
	*testing.T
	bundle, root string
	spec         specs.Spec
}

func newContainer(t *testing.T) *container {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.Need(t, "runc", "git", "bash")
	t.Parallel()
	require.NoError(t, buildGate())
	b := &container{T: t, bundle: t.TempDir()}
	b.root = b.bundle + "/root"
	b.linkGate(b.root)
	for _, folder := range []string{"bin", "sbin", "lib", "lib64"} {
		require.NoError(t, os.Symlink("usr/"+folder, b.root+"/"+folder))
	}
	// runc gives a tmpfs the mode of the folder beneath it.
	require.NoError(t, errors.Join(os.Mkdir(b.root+"/tmp", 0), os.Chmod(b.root+"/tmp", 0o777|os.ModeSticky)))
	b.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n", 0o644)
	b.spec = specs.Spec{
		Version: "1.0.2", Root: &specs.Root{Path: b.root},
		Process: &specs.Process{
			Cwd: "/", User: specs.User{UID: 1000, GID: 1000}, Capabilities: &specs.LinuxCapabilities{},
			Env: []string{"PATH=" + gate.Bin + ":/usr/sbin:/usr/bin"},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=755"}},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"newinstance", "ptmxmode=0666"}},
			{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=1777"}},
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: "network"}, {Type: "pid"}, {Type: "mount"}}},
	}
	self, err := os.Executable()
	require.NoError(t, err)
	b.mount(self, probe, "ro")
	b.mount("/usr", "/usr", "ro")
	return b
}

func (b *container) linkGate(root string) {
	for _, file := range gate.Files() {
		require.NoError(b, os.MkdirAll(filepath.Dir(root+file.Path), 0o755))
		require.NoError(b, os.Link(buildDir+file.Path, root+file.Path))
	}
}

func (b *container) write(name, body string, mode os.FileMode) {
	require.NoError(b, writeFile(b.root+name, body, mode))
}

func (b *container) remove(name string) { require.NoError(b, os.RemoveAll(b.root+name)) }

func (b *container) env(variables ...string) {
	b.spec.Process.Env = append(b.spec.Process.Env, variables...)
}

func (b *container) mount(source, target, mode string) {
	b.spec.Mounts = append(b.spec.Mounts, specs.Mount{Source: source, Destination: target, Type: "bind", Options: []string{"bind", mode}})
}

func (b *container) policy(change func(*policy.Policy)) {
	p := policy.Default()
	change(&p)
	b.write(gate.PolicyFile, string(p.Encode()), 0o644)
}

func (b *container) asRoot(capabilities ...string) {
	b.spec.Process.User = specs.User{AdditionalGids: []uint32{0, 6}}
	b.spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities}
}

// command returns runc, ready to run the entrypoint with these arguments. runc passes signals on to
// it.
func (b *container) command(args ...string) *exec.Cmd {
	b.spec.Process.Args = append([]string{gate.Entrypoint}, args...)
	config, err := json.Marshal(b.spec)
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(b.bundle+"/config.json", config, 0o600))
	id, state := "entrypoint-test-"+rand.Text(), b.bundle+"/state"
	b.Cleanup(func() { _ = exec.Command("runc", "--root", state, "delete", "--force", id).Run() })
	return exec.Command("runc", "--root", state, "run", "--bundle", b.bundle, id)
}

func (b *container) run(args ...string) (stdout, stderr string, code int) {
	cmd := b.command(args...)
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errs
	_ = cmd.Run()
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// succeeds returns the output of a launch that must exit 0 and print no error.
func (b *container) succeeds(args ...string) string {
	b.Helper()
	stdout, stderr, code := b.run(args...)
	require.Empty(b, stderr)
	require.Zero(b, code, stdout)
	return stdout
}

// refuses requires one line that names the check and the cause, exit 12, and no run of the command.
func (b *container) refuses(check launch.Check, cause string) {
	b.Helper()
	stdout, stderr, code := b.run("/usr/bin/echo", "ran")
	require.Empty(b, stdout)
	require.Equal(b, gate.ExitRefused, code, stderr)
	refusal, _ := launch.ParseRefusal(stderr)
	require.Equal(b, refusal.String()+"\n", stderr)
	require.Equal(b, check, refusal.Check, stderr)
	require.Contains(b, refusal.Reason, cause)
	require.NotEmpty(b, refusal.Remedy)
}
