package bench

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/policy"
)

const shimWorkspace = "/sandbox/workspaces/app"

// shimRoot returns a root folder with what an image has: the shim, a policy file, and a repository
// in the workspace, which is its own origin. It lasts as long as the process that holds its mounts.
func shimRoot(b *testing.B) string {
	b.Helper()
	testenv.NeedRoot(b)
	testenv.Need(b, "git", "unshare")
	dir := b.TempDir()
	build := exec.Command("go", "build", "-trimpath", "-tags=keepsignals", "-ldflags=-s -w -checklinkname=0", "-o", dir, "../../cmd/deny-gate-git", "./testdata/execgit")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(b, err, "%s", out)
	require.NoError(b, os.WriteFile(filepath.Join(dir, "policy.json"), policy.Default().Encode(), 0o644))

	holder := exec.Command("unshare", "--mount", "sh", "-ec", `mkdir root; mount -t tmpfs root root
		for entry in /bin /lib* /usr /dev /proc; do mkdir "root$entry"; mount --rbind "$entry" "root$entry"; done
		mkdir -p root/etc/deny-gate; cp policy.json root/etc/deny-gate; cp deny-gate-git execgit root
		git init -q root`+shimWorkspace+`; cd root`+shimWorkspace+`; git remote add origin .
		git -c user.name=a -c user.email=a@example.com commit -qm one --allow-empty
		echo ready; exec cat`)
	holder.Dir, holder.Stderr = dir, os.Stderr
	stdin, err := holder.StdinPipe()
	require.NoError(b, err)
	stdout, err := holder.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, holder.Start())
	b.Cleanup(func() {
		stdin.Close()
		require.NoError(b, holder.Wait())
	})
	require.True(b, bufio.NewScanner(stdout).Scan())
	return fmt.Sprintf("/proc/%d/root%s/root", holder.Process.Pid, dir)
}

func shimRun(b *testing.B, root string, argv ...string) func() {
	return func() {
		cmd := &exec.Cmd{Path: argv[0], Args: argv, Dir: shimWorkspace, SysProcAttr: &syscall.SysProcAttr{Chroot: root}}
		require.NoError(b, cmd.Run())
	}
}

func shimCount(b *testing.B, file, text string) float64 {
	data, err := os.ReadFile(file)
	require.NoError(b, err)
	require.Contains(b, string(data), text)
	return float64(strings.Count(string(data), text))
}

func BenchmarkShimFastPath(b *testing.B) {
	root := shimRoot(b)
	compare(b, "shim/empty-program", 1.15, shimRun(b, root, "/deny-gate-git", "rev-parse", "HEAD"), shimRun(b, root, "/execgit", "rev-parse", "HEAD"))
}

func BenchmarkShimDestructiveVerb(b *testing.B) {
	testenv.Need(b, "strace")
	root := shimRoot(b)
	shimRun(b, root, "/usr/bin/strace", "-f", "-e", "trace=execve", "-o", "/calls", "/deny-gate-git", "reset", "--hard")()
	hold(b, "extra-git", "calls", 1, shimCount(b, root+"/calls", `execve("/usr/bin/git"`)-1)
}

func BenchmarkShimContacts(b *testing.B) {
	root := shimRoot(b)
	contacts := func(program string) float64 {
		shimRun(b, root, program, "push", "--receive-pack=echo >>"+program+".log; git-receive-pack", "origin", "HEAD:refs/heads/wip"+program)()
		return shimCount(b, root+program+".log", "\n")
	}
	hold(b, "contacts/git", "x", 1, contacts("/deny-gate-git")/contacts("/execgit"))
}
