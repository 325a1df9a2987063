package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/upstream"
)

// runSetuidAttempts tries each kind of call that sets a mode. The numbers are fchmodat2, openat2
// and O_TMPFILE's own bit.
const runSetuidAttempts = `use Fcntl;
	for my $mode (04755, 02755) {
		for (qw(path handle number)) { open(my $f, ">", "$_$mode") or die $! }
		chmod $mode, "path$mode";
		open(my $handle, "<", "handle$mode"); chmod $mode, $handle;
		syscall(452, -100, my $name = "number$mode", $mode, 0);
		sysopen(my $new, "open$mode", O_CREAT|O_WRONLY, $mode);
		syscall(437, -100, $name = "how$mode", my $how = pack("QQQ", O_CREAT|O_WRONLY, $mode, 0), 24);
	}
	sysopen(my $nameless, ".", 020000000|O_DIRECTORY|O_WRONLY, 04755) and die "made a nameless file";
	sysopen(my $old, "file", O_RDONLY, 04755) or die "a mode that means nothing was refused: $!"`

// runRootsWorkspace is a checkout as a CI job of root's has it.
func runRootsWorkspace(h *runHost) {
	testenv.Need(h, "perl", "nsenter")
	h.write("app/file", "old")
	app := filepath.Join(h.dir, "app")
	upstream.Git(h, app, "init", "-q", "--shared=group")
	require.NoError(h, os.Chmod(app, 0o700))
	cmd := h.command("--workspace", "app", "--mount", "app/.git/hooks:ro", "--mount", "/usr:ro", "--", "bash", "-ec", `
		[ $UID = 1000 ]; echo new >file; git add file; git -c user.name=A -c user.email=a@example.com commit -qm first
		git -c user.name=A -c user.email=a@example.com gc -q
		if touch .git/hooks/pre-commit || unshare --user true; then exit 1; fi
		cp file made; chmod +x made; chmod u+s made || true; chmod g+s file || true; perl -e "$0"`, runSetuidAttempts)
	mounts := "/proc/self/mountinfo"
	if h.engine == "docker" {
		// The test's daemon has mounts of its own, unlike a machine's.
		_, stderr := h.finish(h.command("--workspace", "app", "--", "true"), 2)
		require.Contains(h, stderr, "does not see the mounts")
		daemon := testenv.DockerPID(h)
		mounts = "/proc/" + daemon + "/mountinfo"
		cmd = h.through(cmd, "nsenter", "--mount", "--target", daemon, "env", "--chdir", h.dir)
	}
	h.finish(cmd, 0)

	require.Equal(h, "new\n", h.read("app/file"))
	require.Equal(h, "first", upstream.Git(h, app, "log", "--format=%s"))
	wrong, _ := h.finish(exec.Command("find", append([]string{app}, strings.Fields("! -uid 0 -o -type f ( -perm -4000 -o -perm -2000 -gid 0 )")...)...), 0)
	require.Empty(h, wrong)
	table, err := os.ReadFile(mounts)
	require.NoError(h, err)
	require.NotContains(h, string(table), filepath.Base(filepath.Dir(h.dir)), "a view of the folder is left")
}
