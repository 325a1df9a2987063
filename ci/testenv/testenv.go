// Package testenv gives this project's tests and benchmarks the real programs that they need. It
// is test support and no part of imgtool's API.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Missing skips the test with the reason, or fails it when CI=true.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Need asks for programs on PATH.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Missing(t, "needs %s, which make test installs", program)
		}
	}
}

// NeedRoot asks for root, which namespaces, mounts and daemons need.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "needs root")
	}
}

// Checkout returns the module's root folder.
func Checkout() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(filepath.Dir(filepath.Dir(file)))
}

var buildImgtool = sync.OnceValues(func() ([]byte, error) {
	// Each package's tests are a process of their own, and all of them use one binary.
	if err := os.MkdirAll(filepath.Join(Checkout(), "bin"), 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(Checkout(), "bin", ".lock"))
	if err := lock.Lock(); err != nil {
		return nil, err
	}
	defer lock.Close()
	return exec.Command("make", "-C", Checkout(), "build").CombinedOutput()
})

// Imgtool runs make build, once a process, and returns the path of the imgtool that it wrote.
func Imgtool(t testing.TB) string {
	t.Helper()
	out, err := buildImgtool()
	require.NoError(t, err, "make build: %s", out)
	return filepath.Join(Checkout(), "bin", "imgtool")
}

// EmptyCache gives the test an empty imgtool cache, and leaves Go's build cache where it is.
func EmptyCache(t testing.TB) {
	t.Helper()
	goCache, err := exec.Command("go", "env", "GOCACHE").Output()
	require.NoError(t, err)
	t.Setenv("GOCACHE", strings.TrimSpace(string(goCache)))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
}
