package main_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policy"
)

func (b *container) writable(folders ...string) {
	b.policy(func(p *policy.Policy) { p.Files.Writable = folders })
}

// own runs a script in a new folder of the container, and gives that folder to the command's user.
func (b *container) own(folder, script string) {
	require.NoError(b, os.MkdirAll(b.root+folder, 0o755))
	cmd := exec.Command("bash", "-ec", script+"; chown -hR 1000:1000 .")
	cmd.Dir, cmd.Env = b.root+folder, upstream.Env()
	out, err := cmd.CombinedOutput()
	require.NoError(b, err, "%s", out)
}

// failCalls makes a system call fail as on a kernel that lacks it.
func (b *container) failCalls(name string, args ...specs.LinuxSeccompArg) {
	b.spec.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{
		{Names: []string{name}, Action: specs.ActErrno, ErrnoRet: new(uint(unix.ENOSYS)), Args: args},
	}}
}

func TestOnlyTheWritableFoldersCanChange(t *testing.T) {
	const attacks = `cd /shared; git=/usr/bin/git
		for attack in "$git reset -q --hard" 'rm loose' 'mv moved /tmp' 'echo more >>file' 'mkdir new' 'rmdir empty' 'ln -s file link' \
			'mkfifo fifo' 'ln -s /shared/file /tmp/link; echo more >/tmp/link' 'ln file /tmp/hard' '/probe truncate file'; do
			if (eval "$attack") 2>/dev/null; then echo -n 'done '; else echo -n 'refused '; fi
		done`
	const work = `export HOME=/tmp GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=a@example.com
		git clone -q --no-hardlinks /shared /tmp/clone; cd /tmp/clone; mkdir sub; git mv file sub; git commit -qm moved; git gc -q
		git clone -q --bare . /tmp/bare; git push -q /tmp/bare HEAD:refs/heads/wip/x
		echo >/dev/null; : <>/dev/ptmx; readlink /proc/1/exe; `
	setUp := func(t *testing.T) *container {
		b := newContainer(t)
		b.own("/shared", "git init -q; echo one >file; git add file; git commit -qm one; echo edited >file; touch loose moved; mkdir empty")
		return b
	}
	t.Run("control", func(t *testing.T) {
		// A hard link can't cross to the tmpfs.
		require.Regexp(t, "^(done ){9}refused done $", setUp(t).succeeds("bash", "-c", attacks))
	})
	for _, kernel := range []string{"this kernel", "a kernel that restricts one thread at a time"} {
		t.Run(kernel, func(t *testing.T) {
			b := setUp(t)
			if kernel != "this kernel" {
				// Where it can't ask for Landlock's errata, go-landlock takes the ABI to be 5.
				b.failCalls("landlock_create_ruleset", specs.LinuxSeccompArg{Index: 2, Value: 2, Op: specs.OpEqualTo})
			}
			b.writable("/tmp/")
			require.Regexp(t, "^"+gate.Entrypoint+"\n(refused ){11}$", b.succeeds("bash", "-ec", work+attacks))
			text, err := os.ReadFile(b.root + "/shared/file")
			require.NoError(t, err)
			require.Equal(t, "edited\n", string(text))
		})
	}
}

func TestFileRulesThatCannotHoldRefuseTheLaunch(t *testing.T) {
	for name, c := range map[string]struct{ folder, failing, cause string }{
		"no Landlock":       {"/tmp", "landlock_create_ruleset", "the kernel can't enforce"},
		"no restricting":    {"/tmp", "landlock_restrict_self", "the kernel can't enforce"},
		"a link":            {"/link", "", "leads through a link to /usr"},
		"a link on the way": {"/link/share", "", "leads through a link to /usr/share"},
		"a file":            {"/etc/passwd", "", "not a directory"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newContainer(t)
			require.NoError(t, os.Symlink("usr", b.root+"/link"))
			if c.failing != "" {
				b.failCalls(c.failing)
				b.succeeds("true") // without the key, nothing needs Landlock
			}
			b.writable(c.folder)
			b.refuses(launch.CheckFiles, c.cause)
		})
	}
}

func TestAMissingWritableFolderGrantsNothing(t *testing.T) {
	b := newContainer(t)
	b.writable("/tmp/missing")
	_, stderr, code := b.run("mkdir", "/tmp/missing")
	require.Equal(t, 1, code)
	require.Regexp(t, "ignoring /tmp/missing, which does not exist\n.*Permission denied", stderr)
}

func TestHomeFilesFollowNoLinkOutOfTheWritableFolders(t *testing.T) {
	b := newContainer(t)
	b.own("/shared", "true")
	b.own("/home/agent", "ln -s /shared .config")
	b.write(gate.HomeFiles+"/.config/settings", "text", 0o644)
	b.writable("/home/agent")
	_, stderr, code := b.run("true")
	require.Zero(t, code)
	require.Contains(t, stderr, "some settings are missing")
	require.NoFileExists(t, b.root+"/shared/settings")
}
