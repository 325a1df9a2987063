package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// shimRepository builds the shim and its rival, and returns their folder, which is also a
// repository with itself as origin.
func shimRepository(b *testing.B) string {
	b.Helper()
	testenv.Need(b, "git")
	dir := b.TempDir()
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", dir, "../../cmd/deny-gate-git", "./testdata/execgit")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(b, err, "%s", out)
	for _, args := range []string{"init -q", "-c user.name=a -c user.email=a@example.com commit -qm one --allow-empty", "remote add origin ."} {
		shimRun(b, dir, "execgit", args)()
	}
	return dir
}

func shimRun(b *testing.B, dir, program, args string) func() {
	return func() {
		cmd := exec.Command(filepath.Join(dir, program), strings.Fields(args)...)
		cmd.Dir = dir
		require.NoError(b, cmd.Run())
	}
}

func BenchmarkShimFastPath(b *testing.B) {
	dir := shimRepository(b)
	compare(b, "shim/empty-program", 1.15, shimRun(b, dir, "deny-gate-git", "rev-parse HEAD"), shimRun(b, dir, "execgit", "rev-parse HEAD"))
}

func BenchmarkShimContacts(b *testing.B) {
	dir := shimRepository(b)
	count := func(program string) float64 {
		log := filepath.Join(dir, program+".contacts")
		require.NoError(b, exec.Command("git", "-C", dir, "config", "remote.origin.receivepack", "echo >>"+log+"; git-receive-pack").Run())
		shimRun(b, dir, program, "push origin HEAD:refs/heads/wip/"+program)()
		lines, err := os.ReadFile(log)
		require.NoError(b, err)
		return float64(len(lines))
	}
	hold(b, "contacts/git", "x", 1, count("deny-gate-git")/count("execgit"))
}

func BenchmarkShimDestructiveVerb(b *testing.B) {
	testenv.NeedRoot(b)
	testenv.Need(b, "strace", "unshare")
	dir := shimRepository(b)
	// The compiled-in policy's workspace exists only in a root of the benchmark's own.
	const script = `set -e; mkdir root; mount -t tmpfs root root; mkdir -p root/sandbox/workspaces/app
		for entry in /bin /lib* /usr /dev /proc; do mkdir "root$entry"; mount --rbind "$entry" "root$entry"; done
		cp -a .git deny-gate-git root/sandbox/workspaces/app
		exec strace -f -qq -e trace=execve -o calls unshare --root root --wd /sandbox/workspaces/app ./deny-gate-git reset -q --hard`
	cmd := exec.Command("unshare", "--mount", "sh", "-c", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(b, err, "%s", out)
	calls, err := os.ReadFile(filepath.Join(dir, "calls"))
	require.NoError(b, err)
	require.Contains(b, string(calls), `execve("/usr/bin/git"`)
	hold(b, "extra-git", "calls", 1, float64(strings.Count(string(calls), `execve("/usr/bin/git"`)-1))
}
