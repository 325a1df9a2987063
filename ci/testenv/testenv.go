// Package testenv gives this project's tests and benchmarks the real programs that they need. It
// is test support and no part of imgtool's API.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Under nohup or in the background, the programs that tests start would inherit these signals as ignored.
// One that is caught here is back at its default there.
func init() {
	for _, number := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(number) {
			signal.Notify(make(chan os.Signal, 1), number)
		}
	}
}

// Missing skips the test with the reason, or fails it when CI=true.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Slow skips the test under -short, which is how make unit runs. The reason says what the test
// does or needs.
func Slow(t testing.TB, reason string) {
	t.Helper()
	if testing.Short() {
		t.Skip("left out by -short: " + reason)
	}
}

// basicPrograms are on every machine that has a checkout and can run make unit.
var basicPrograms = []string{"bash", "git", "go", "make"}

// Need skips the test unless the programs are on PATH. Under -short only the basic ones count as
// present, so that make unit runs the same tests on every machine.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if !slices.Contains(basicPrograms, program) {
			Slow(t, "needs "+program)
		}
		if _, err := exec.LookPath(program); err != nil {
			Missing(t, "needs %s, which make test installs", program)
		}
	}
}

// Conda returns the path of a program that ci/setup installs from conda-forge, or else of the one on
// PATH. Without either it skips the test.
func Conda(t testing.TB, program string) string {
	t.Helper()
	Slow(t, "needs "+program)
	for _, name := range []string{filepath.Join(Checkout(), "bin/conda/bin", program), program} {
		if path, err := exec.LookPath(name); err == nil {
			path, err = filepath.EvalSymlinks(path)
			require.NoError(t, err)
			return path
		}
	}
	Missing(t, "needs %s, which make test installs if micromamba is on PATH", program)
	return ""
}

// NeedRoot skips the test unless it runs as root, which namespaces, mounts and daemons need. Under
// -short it always skips.
func NeedRoot(t testing.TB) {
	t.Helper()
	Slow(t, "needs root")
	if os.Geteuid() != 0 {
		Missing(t, "needs root")
	}
}

// Checkout returns the module's root folder.
func Checkout() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(filepath.Dir(filepath.Dir(file)))
}

// CopyCheckout commits the checkout's files, with any uncommitted changes, to the branch main of a
// new repository, and returns that repository's work tree.
func CopyCheckout(t testing.TB) string {
	t.Helper()
	Need(t, "git")
	dir := t.TempDir()
	for _, args := range [][]string{
		{"init", "-q", "-b", "main"},
		{"--work-tree", Checkout(), "add", "-A"},
		{"-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy"},
		{"checkout", "-q", "."},
	} {
		out, err := exec.Command("git", append([]string{"-C", dir}, args...)...).CombinedOutput()
		require.NoError(t, err, "git %v: %s", args, out)
	}
	return dir
}

// Locked runs build while no other test process is in Locked with the same name. Each package's
// tests are a process of their own, and all of them share what is built below bin.
func Locked(name string, build func() error) error {
	bin := filepath.Join(Checkout(), "bin")
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(bin, "."+name+".lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	return build()
}

var buildImgtool = sync.OnceValue(func() error {
	return Locked("imgtool", func() error {
		out, err := exec.Command("make", "-C", Checkout(), "build").CombinedOutput()
		if err != nil {
			return fmt.Errorf("make build: %w: %s", err, out)
		}
		return nil
	})
})

// Imgtool runs make build, once a process, and returns the path of the imgtool that it wrote.
func Imgtool(t testing.TB) string {
	t.Helper()
	require.NoError(t, buildImgtool())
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
