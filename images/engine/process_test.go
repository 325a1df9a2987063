package engine

import (
	"bytes"
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// engineVariable names the engine for the tests that another test runs as a process of its own.
const engineVariable = "IMGTOOL_TEST_ENGINE"

// TestMain leaves out the tests that only another test starts.
func TestMain(m *testing.M) {
	if os.Getenv(engineVariable) == "" {
		_ = flag.Set("test.skip", "AsChild$") // the flag exists, and the command line may still set it
	}
	os.Exit(m.Run())
}

func preparedForParent(t *testing.T) Prepared {
	name := os.Getenv(engineVariable)
	if name == "" {
		t.Skip("runs only as another test's child")
	}
	eng, err := Open(t.Context(), name)
	require.NoError(t, err)
	return prepare(t, eng, busybox(t))
}

func TestBehavioursAsChild(t *testing.T) {
	prepared := preparedForParent(t)
	for behaviour, test := range behaviours {
		t.Run(behaviour, func(t *testing.T) { test(t, prepared) })
	}
}

func testExecStaysInside(t *testing.T, eng Engine) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var differing []byte
	var execErr error
	_, err := prepare(t, eng, busybox(t)).Run(ctx, Launch{Command: []string{"echo ready; sleep 1d"}, Stdout: onFirstLine(t, func() {
		defer cancel()
		const compare = `for ns in $(ls /proc/1/ns); do [ $(readlink /proc/1/ns/$ns) = $(readlink /proc/self/ns/$ns) ] || echo $ns; done`
		// runc records the container a moment after its first process has started.
		const enter = `id=imgtool-$(ls "$XDG_CACHE_HOME/imgtool/unpacked/scratch" | tr A-Z a-z)
			until runc state $id 2>&1 | grep -q running; do sleep 0.1; done; runc exec $id sh -c "$0"`
		differing, execErr = exec.Command("sh", "-c", enter, compare).CombinedOutput()
	})})
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, execErr, "%s", differing)
	assert.Empty(t, string(differing))
}

// A removal that writes to standard error must still finish after its caller has been killed.
func TestStderrNeedsNoReader(t *testing.T) {
	wait, err := startCommand(exec.Command("sh", "-c", `test -f /dev/stderr && echo "it is a file" >&2; exit 1`))
	require.NoError(t, err)
	require.ErrorContains(t, wait(), "it is a file")
}

func TestAsOrdinaryUser(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.Need(t, "unshare", "setpriv", "newuidmap")
	for _, name := range []string{"runc", "podman"} {
		t.Run(name, func(t *testing.T) {
			testenv.Need(t, name)
			home, err := os.MkdirTemp("", "home")
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, os.RemoveAll(home)) })
			program, err := os.ReadFile(os.Args[0])
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(home, "test"), program, 0o755))
			// The namespaces keep the user's IDs, mounts and processes from this machine. The flags
			// of tmp are ones that such a user can't take off a mount.
			const script = `echo nobody:200000:65536 >ids && mount --bind ids /etc/subuid && mount --bind ids /etc/subgid &&
				mount -t tmpfs tmpfs /dev/shm && mkdir -m 700 run tmp && chown nobody:nogroup . run && ip link set lo up &&
				mount -t tmpfs -o nosuid,nodev,noexec,noatime tmpfs tmp &&
				{ ! test -e /dev/net/tun || { mount -t tmpfs tmpfs /dev/net && mknod -m 666 /dev/net/tun c 10 200; }; } &&
				for tests in 'Behaviours|Kills|LayersStack' Prune; do
					setpriv --reuid nobody --regid nogroup --clear-groups ./test -test.v -test.run "^Test($tests)AsChild$" || exit
				done`
			child := exec.Command("unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script)
			child.Dir = home
			child.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home + "/tmp", "XDG_RUNTIME_DIR=" + home + "/run", engineVariable + "=" + name}
			out, err := child.CombinedOutput()
			require.NoError(t, err, "%s", out)
			assert.Equal(t, len(behaviours), bytes.Count(out, []byte("--- PASS: TestBehavioursAsChild/")), "%s", out)
			for _, test := range []string{"Kills", "LayersStack", "Prune"} {
				assert.Contains(t, string(out), "--- PASS: Test"+test+"AsChild ")
			}
		})
	}
}
