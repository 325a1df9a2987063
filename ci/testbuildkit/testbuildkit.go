// Package testbuildkit gives this project's tests and benchmarks a real buildkitd. It is test
// support and no part of imgtool's API.
package testbuildkit

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/images"
)

const pinsFile = "images/internal/buildkit/buildkitd.mod"

// build keeps its result under the hash of the pins, because linking buildkitd again is slow.
var build = sync.OnceValues(func() (string, error) {
	pins, err := os.ReadFile(filepath.Join(testenv.Checkout(), pinsFile))
	if err != nil {
		return "", err
	}
	folder := fmt.Sprintf("buildkit-%.6x", sha256.Sum256(pins))
	path := filepath.Join(testenv.Checkout(), "bin", folder, "buildkitd")
	return path, testenv.Locked("buildkitd", func() error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		return images.BuildDaemon(context.Background(), path, runtime.GOARCH)
	})
})

// Program returns the path of the pinned buildkitd, which is alone in its folder.
func Program(t testing.TB) string {
	t.Helper()
	testenv.Slow(t, "needs buildkitd")
	path, err := build()
	require.NoError(t, err)
	return path
}

// Buildctl builds the buildctl that goes with Program, and returns its path.
func Buildctl(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "buildctl")
	cmd := exec.Command("go", "build", "-C", testenv.Checkout(), "-modfile", pinsFile, "-trimpath", "-ldflags=-s -w",
		"-o", path, "github.com/moby/buildkit/cmd/buildctl")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}

// Start runs a buildkitd with an empty cache until the test ends, and returns its unix:// address.
// The arguments can add other addresses.
func Start(t testing.TB, args ...string) string {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.Need(t, "runc", "unshare")
	dir, err := os.MkdirTemp("", "buildkit") // a test's own folder can be too long for a socket
	require.NoError(t, err)
	address := "unix://" + filepath.Join(dir, "socket")
	daemon := exec.Command("unshare", append([]string{
		"--mount", "--pid", "--fork", "--mount-proc", "--kill-child", Program(t),
		"--root", filepath.Join(dir, "state"), "--addr", address, "--otel-socket-path", filepath.Join(dir, "otel"),
		"--containerd-worker=false", "--oci-worker-net=host",
	}, args...)...)
	daemon.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, daemon.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-daemon.Process.Pid, syscall.SIGTERM)
		_ = daemon.Wait()
		require.NoError(t, os.RemoveAll(dir))
	})
	require.Eventually(t, func() bool {
		conn, err := net.Dial("unix", strings.TrimPrefix(address, "unix://"))
		return err == nil && conn.Close() == nil
	}, 2*time.Minute, 20*time.Millisecond, "buildkitd did not start")
	return address
}
