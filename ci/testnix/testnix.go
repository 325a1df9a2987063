// Package testnix gives this project's tests and benchmarks a real Nix with a private store, and
// packages that need no nixpkgs. It is test support and no part of imgtool's API.
package testnix

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// System is Nix's name for this machine.
var System = map[string]string{"amd64": "x86_64-linux", "arm64": "aarch64-linux"}[runtime.GOARCH]

// Store points Nix at an empty store until the test ends, and returns the store's root
// folder. This Nix has no substituter, no flake registry and none of the machine's settings.
func Store(t testing.TB) string {
	t.Helper()
	testenv.Need(t, "nix", "busybox")
	dir := t.TempDir()
	// The store's folders are read-only.
	t.Cleanup(func() { require.NoError(t, exec.Command("chmod", "-R", "u+w", dir).Run()) })
	root, registry := filepath.Join(dir, "root"), filepath.Join(dir, "no-flakes.json")
	require.NoError(t, os.WriteFile(registry, []byte(`{"version": 2, "flakes": []}`), 0o644))
	t.Setenv("NIX_CONFIG", strings.Join([]string{
		// Without this line newer versions ignore the registry below, and fetch the public one.
		"experimental-features = flakes",
		"store = " + root, "flake-registry = " + registry, "substituters =", "builders =", "build-users-group =", //nolint:misspell // the name of a setting
		"sandbox = true", "sandbox-fallback = false", "fsync-metadata = false", "eval-cache = false", "max-jobs = auto",
	}, "\n"))
	t.Setenv("NIX_CONF_DIR", dir)
	t.Setenv("NIX_USER_CONF_FILES", os.DevNull)
	t.Setenv("NIX_PATH", "")
	return root
}

// Try runs nix in a folder. Its first result is what Nix printed, or its error output if it failed.
func Try(t testing.TB, dir string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.Command("nix", append([]string{"--extra-experimental-features", "nix-command flakes"}, args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr, cmd.Env = dir, &stderr, append(os.Environ(), "XDG_CACHE_HOME="+t.TempDir())
	out, err := cmd.Output()
	if err != nil {
		return stderr.String(), err
	}
	return strings.TrimSpace(string(out)), nil
}

// Run is Try for a command that must succeed.
func Run(t testing.TB, dir string, args ...string) string {
	t.Helper()
	out, err := Try(t, dir, args...)
	require.NoError(t, err, "nix %s: %s", strings.Join(args, " "), out)
	return out
}

// Build realises an installable with one output, and returns its store path.
func Build(t testing.TB, dir string, args ...string) string {
	t.Helper()
	link := filepath.Join(t.TempDir(), "result")
	Run(t, dir, append([]string{"build", "--out-link", link}, args...)...)
	path, err := os.Readlink(link)
	require.NoError(t, err)
	require.NoError(t, os.Remove(link))
	return path
}

var library = regexp.MustCompile(`(/\S+) \(0x`)

// Packages returns a new copy of the flake in ci/nix/testdata/packages, with the host programs
// from which that flake makes its packages.
func Packages(t testing.TB) string {
	t.Helper()
	testenv.Need(t, "git", "bash", "busybox", "patchelf", "ldd")
	dir := filepath.Join(t.TempDir(), "packages")
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(testenv.Checkout(), "ci/nix/testdata/packages"))))
	for _, program := range []string{"/usr/bin/git", "/usr/lib/git-core/git-remote-http", "bash", "busybox", "patchelf"} {
		path, err := exec.LookPath(program)
		require.NoError(t, err)
		Copy(t, path, filepath.Join(dir, "host/bin"))
		listing, _ := exec.Command("ldd", path).Output() // fails for a static program, which has none
		for _, match := range library.FindAllStringSubmatch(string(listing), -1) {
			Copy(t, match[1], filepath.Join(dir, "host/lib"))
		}
	}
	return dir
}

// Copy puts a file into a folder, as an executable.
func Copy(t testing.TB, file, dir string) {
	t.Helper()
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(file)), data, 0o755))
}
