package harden_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/harden"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/verify"
)

var (
	// One reader, so that the gate layer is unpacked once.
	reader  = verify.NewReader()
	program = testimage.Program(runtime.GOARCH, "git")
	withGit = "d usr | d usr/bin | f usr/bin/git " + program
)

// TestMain puts the gate beside the tests, which saves each hardening a look at the gate's source.
func TestMain(m *testing.M) {
	self, err := os.Executable()
	if err == nil {
		prebuild := exec.Command("go", "run", "./ci/prebuild", filepath.Dir(self), "gate-"+runtime.GOARCH)
		prebuild.Dir, prebuild.Stderr = testenv.Checkout(), os.Stderr
		err = prebuild.Run()
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

const node = " | d etc | f etc/passwd root:x:0:0::/root:/bin/sh\nnode:x:1000:100::/home/node:/bin/sh | d home | d home/node uid=1000"

const loop = " | f etc/profile for i in /etc/profile.d/*.sh; do . $i; done"

func plain(t *testing.T, files string, config v1.Config) v1.Image {
	t.Helper()
	return testimage.WithConfig(t, testimage.FromEntries(t, testimage.Spelled(files)), func(c *v1.ConfigFile) { c.Config = config })
}

type outcome struct {
	*harden.Result
	files  *tree.Tree
	config v1.Config
}

func (o outcome) text(t *testing.T, name string) string {
	t.Helper()
	text, err := o.files.Text(t.Context(), name)
	require.NoError(t, err)
	return text
}

// hardened also checks what holds of every result: it verifies, it starts with the image's own
// layers, and to harden it again changes nothing.
func hardened(t *testing.T, image v1.Image, options harden.Options) outcome {
	t.Helper()
	options.Origin = "test"
	result, err := harden.Image(t.Context(), reader, image, options)
	require.NoError(t, err)

	report, err := verify.Images(t.Context(), []verify.Subject{{Origin: "test", Images: []v1.Image{result.Image}}}, verify.Options{Static: true, Reader: reader})
	require.NoError(t, err)
	var text strings.Builder
	require.NoError(t, report.Write(&text, "text"))
	require.Contains(t, []verify.Status{verify.Pass, verify.Warn}, report.Status, text.String())

	before, _ := image.Manifest()
	after, _ := result.Image.Manifest()
	require.Equal(t, before.Layers, after.Layers[:len(before.Layers)])

	for _, options := range []harden.Options{options, {Origin: "test"}} {
		again, err := harden.Image(t.Context(), reader, result.Image, options)
		require.NoError(t, err)
		twice, _ := again.Image.Manifest()
		require.Equal(t, after, twice, "the second time: %q", again.Notes)
	}

	files, err := reader.Read(t.Context(), result.Image, "test")
	require.NoError(t, err)
	file, err := result.Image.ConfigFile()
	require.NoError(t, err)
	return outcome{result, files, file.Config}
}

func TestARootImageGetsAUser(t *testing.T) {
	got := hardened(t, plain(t, withGit+" | d home mode=02775 gid=50", v1.Config{
		Entrypoint: []string{"/start"}, Cmd: []string{"serve"}, Env: []string{"A=b", "PATH=/usr/bin"}, Labels: map[string]string{"a": "b"}, WorkingDir: "/usr",
	}), harden.Options{})
	require.Equal(t, "1000:1000", got.config.User)
	require.Contains(t, got.Notes, "the image ran as root, and now runs as user 1000:1000")
	require.Equal(t, "root:x:0:0:root:/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n", got.text(t, "/etc/passwd"))
	require.Equal(t, "root:x:0:\nagent:x:1000:\n", got.text(t, "/etc/group"))
	for _, folder := range []string{"/home/agent", "/sandbox/workspaces"} {
		require.EqualValues(t, 1000, got.files.Resolve(folder).File.UID)
	}
	require.EqualValues(t, 0o2775, got.files.Resolve("/home").File.UnixMode())

	require.Equal(t, []string{gate.Entrypoint, "/start"}, got.config.Entrypoint)
	require.Equal(t, []string{"serve"}, got.config.Cmd)
	require.Subset(t, got.config.Env, []string{"A=b", "PATH=" + gate.Bin + ":/usr/bin"})
	require.Equal(t, "b", got.config.Labels["a"])
	require.Equal(t, "/usr", got.config.WorkingDir)
}

func TestWhichUserRuns(t *testing.T) {
	testenv.Slow(t, "hardens many images")
	named := &policyfile.File{Policy: policy.Default(), NamesUser: true}
	named.Launch.User = "7"
	for _, c := range []struct {
		own     string
		options harden.Options
		want    string
		passwd  string
	}{
		{"", harden.Options{}, "1000:100", "/home/node:/bin/sh"},
		{"node", harden.Options{}, "1000:100", "/home/node:/bin/sh"},
		{"4242", harden.Options{}, "4242:0", "/home/node:/bin/sh"},
		{"node", harden.Options{User: "2000"}, "2000:2000", "\nagent:x:2000:2000::/home/agent:/bin/sh\n"},
		{"node", harden.Options{User: "2000:"}, "2000:2000", "\nagent:x:2000:2000::/home/agent:/bin/sh\n"},
		{"root", harden.Options{User: "2000:100"}, "2000:100", "\nagent:x:2000:100::/home/agent:/bin/sh\n"},
		{"0:0", harden.Options{User: "node"}, "1000:100", "/home/node:/bin/sh"},
		{"node", harden.Options{Policy: named}, "7:7", "\nagent:x:7:7::/home/agent:/bin/sh\n"},
	} {
		got := hardened(t, plain(t, withGit+node, v1.Config{User: c.own}), c.options)
		require.Equal(t, c.want, got.config.User)
		require.Equal(t, c.want, got.Policy.Launch.User)
		require.True(t, strings.HasSuffix(got.text(t, "/etc/passwd"), c.passwd), got.text(t, "/etc/passwd"))
	}
}

func TestHome(t *testing.T) {
	testenv.Slow(t, "hardens many images")
	for _, c := range []struct{ files, set, want, folder string }{
		{"", "/root", "/home/agent", "/home/agent"},
		{"", "/usr", "/home/agent", "/home/agent"},
		{"", "/a:b", "/home/agent", "/home/agent"},
		{"", "/data/me", "/data/me", "/data/me"},
		{" | f etc/passwd agent:x:1001:1001::/home/agent: | d home/agent uid=1001", "", "", "/home/agent1000"},
		{" | f etc/passwd app:x:1000:1000::/nonexistent:", "", "/home/app", "/home/app"},
		{" | d var/home | s home var/home", "", "", "/var/home/agent"},
	} {
		var config v1.Config
		if c.set != "" {
			config.Env = []string{"HOME=" + c.set}
		}
		got := hardened(t, plain(t, withGit+c.files, config), harden.Options{})
		require.EqualValues(t, 1000, got.files.Resolve(c.folder).File.UID)
		if c.want == "" {
			require.NotContains(t, " "+strings.Join(got.config.Env, " "), " HOME=")
		} else {
			require.Contains(t, got.config.Env, "HOME="+c.want)
		}
	}
}

func TestTheRealGitIsFoundWhereverItIs(t *testing.T) {
	testenv.Slow(t, "hardens many images")
	for _, c := range []struct{ files, path, want string }{
		{withGit + " | s bin usr/bin", "/bin", "/usr/bin/git"},
		{withGit + " | f usr/local/bin/git " + program, "", "/usr/local/bin/git"},
		{withGit + " | f usr/local/bin/git #!/bin/sh", "", "/usr/bin/git"},
		{withGit + " | f mine/git uid=1000 " + program, "/mine:/usr/bin", "/usr/bin/git"},
		{withGit + " | f bin2/git " + program, "bin2::/usr/bin", "/usr/bin/git"},
		{"f bin/git " + program, "", "/bin/git"},
		{"d ./ mode=0555 | d nix/store mode=0555 | f nix/store/x-git/bin/git mode=0555 #!/bin/sh | s bin/git /nix/store/x-git/bin/git", "/bin", "/nix/store/x-git/bin/git"},
		{"f a/completions/git #!/bin/sh | f opt/a/libexec/git " + program + " | f opt/b/bin/git " + program, "/bin", "/opt/b/bin/git"},
		{"f usr/bin/git | f bin/git #!/bin/sh", "", "/bin/git"},
		{"f bin/multi " + program + " | s bin/git multi", "", "/bin/git"},
	} {
		got := hardened(t, plain(t, c.files, v1.Config{Env: []string{"PATH=" + c.path}}), harden.Options{})
		require.Equal(t, c.want, got.Policy.Git.Real)
	}
}

func TestFoldersInTheGatesWay(t *testing.T) {
	got := hardened(t, plain(t, withGit+" | d ./ uid=1000 | f store/etc/passwd me:x:5:5::/: | f store/profiles/a.sh a | s store/etc/profile.d ../profiles | s etc store/etc"+
		" | f var/opt/tool t | s opt var/opt", v1.Config{}), harden.Options{})
	require.Equal(t, "t", got.text(t, "/opt/tool"))
	require.Equal(t, "a", got.text(t, "/etc/profile.d/a.sh"))
	require.Contains(t, got.text(t, "/etc/passwd"), "me:x:5:5::/:\nagent:")
}

func TestTheGatesScriptRunsAfterScriptsThatPutGitFirst(t *testing.T) {
	testenv.Slow(t, "hardens many images")
	for _, files := range []string{
		" | f etc/profile PATH=/usr/bin",
		" | f etc/profile PATH=/usr/bin | f etc/profile.d/tools.sh PATH=/usr/bin:$PATH",
		" | f etc/profile PATH=/usr/bin\n# see /etc/profile.d",
		loop + " | f etc/profile.d/tools.sh PATH=/usr/bin:$PATH",
		loop + " | f etc/profile.d/zzzz.sh PATH=/usr/bin:$PATH",
		" | f etc/bash.bashrc export PATH=/usr/bin:$PATH",
		" | f store/etc/bash.bashrc PATH=/usr/bin | s etc store/etc",
		" | f var/home/agent/.bash_profile PATH=/usr/bin | s home var/home",
		" | f rc PATH=/usr/bin",
	} {
		hardened(t, plain(t, withGit+files, v1.Config{Env: []string{"BASH_ENV=/rc"}}), harden.Options{})
	}
}

func TestTheGatesScriptRunsAfterSystemScriptsThatComputePath(t *testing.T) {
	got := hardened(t, plain(t, withGit+" | f etc/profile PATH=$(getconf PATH)", v1.Config{}), harden.Options{})
	require.Equal(t, "PATH=$(getconf PATH)\n. "+gate.Profile+"\n", got.text(t, "/etc/profile"))

	got = hardened(t, plain(t, withGit+loop+" | f etc/profile.d/tools.sh PATH=$(getconf PATH)", v1.Config{}), harden.Options{})
	require.Equal(t, gate.Profile, got.files.Resolve("/etc/profile.d/zzz-deny-gate.sh").End)
}

func TestACommentNeitherSetsPathNorReadsTheProfileFolder(t *testing.T) {
	const profile = "PATH=$(getconf PATH)\n# see /etc/profile.d\n"
	got := hardened(t, plain(t, withGit+" | f etc/profile "+profile, v1.Config{}), harden.Options{})
	require.Equal(t, profile+". "+gate.Profile+"\n", got.text(t, "/etc/profile"))

	got = hardened(t, plain(t, withGit+loop+" | f etc/profile.d/tools.sh # PATH=/x", v1.Config{}), harden.Options{})
	require.Nil(t, got.files.Resolve("/etc/profile.d/zzz-deny-gate.sh").File)
}

func TestOnlyScriptsThatLeaveAnotherGitFirstChangeAndTheyKeepTheirOwner(t *testing.T) {
	const harmless = "PATH=~/bin:$PATH"
	got := hardened(t, plain(t, withGit+node+" | f etc/bash.bashrc "+harmless+" | f home/node/.bashrc uid=1000 mode=0600 PATH=/usr/bin:$PATH"+
		" | f home/node/.bash_login . ~/.bashrc | f rc true", v1.Config{Env: []string{"BASH_ENV=/rc"}}), harden.Options{})
	require.Equal(t, "true", got.text(t, "/rc"))
	require.Equal(t, harmless, got.text(t, "/etc/bash.bashrc"))
	require.Equal(t, "PATH=/usr/bin:$PATH\n. "+gate.Profile+"\n", got.text(t, "/home/node/.bashrc"))
	require.Equal(t, tree.Access{Mode: 0o600, UID: 1000}, got.files.Resolve("/home/node/.bashrc").File.Access)
	require.EqualValues(t, 1000, got.files.Resolve("/home/node").File.UID)
}

func TestAWorkspaceThatHoldsTheGateOrGitKeepsItsOwner(t *testing.T) {
	p := &policyfile.File{Policy: policy.Default()}
	p.Git.Workspaces = []string{"/", "/usr", "/opt", "/etc", "/usr/bin/git/x", "/file", "/app"}
	got := hardened(t, plain(t, withGit+" | d app | f file kept", v1.Config{}), harden.Options{Policy: p})
	require.Equal(t, "kept", got.text(t, "/file"))
	// The gate layer takes these two back, so only the notes show what was tried.
	require.Contains(t, got.Notes, "the workspace /opt holds the gate or git, so the user is not given it")
	require.Contains(t, got.Notes, "the workspace /etc holds the gate or git, so the user is not given it")
	require.EqualValues(t, 1000, got.files.Resolve("/app").File.UID)
}

func olderGate(t *testing.T, p policy.Policy) v1.Image {
	t.Helper()
	old, err := layers.FromEntries(testimage.Spelled("f opt/deny-gate/bin/git old | f opt/deny-gate/bin/sandbox-egress-init old | f opt/deny-gate/bin/retired old"))
	require.NoError(t, err)
	image, err := layers.Inject(plain(t, withGit, v1.Config{Entrypoint: []string{"/start"}}), old, p)
	require.NoError(t, err)
	return image
}

func TestAnOlderGateIsUpgradedAndItsPolicyKept(t *testing.T) {
	p := policy.Default()
	p.Git.Protected, p.Launch.User = []string{"refs/heads/release"}, "7:8"
	got := hardened(t, olderGate(t, p), harden.Options{})
	require.Equal(t, p, got.Policy)
	require.Equal(t, []string{gate.Entrypoint, "/start"}, got.config.Entrypoint)
	require.Nil(t, got.files.Resolve(gate.Bin+"/retired").File)

	got = hardened(t, got.Image, harden.Options{Policy: &policyfile.File{Policy: policy.Default()}})
	require.Empty(t, got.Policy.Git.Protected)
	require.Equal(t, "7:8", got.config.User)
}

func TestAShimThatWasReplacedByGitIsRepaired(t *testing.T) {
	image := hardened(t, plain(t, withGit, v1.Config{}), harden.Options{}).Image
	hardened(t, testimage.WithLayer(t, image, "f opt/deny-gate/bin/git "+program), harden.Options{})
}

func TestReplacingALinkAtTheGatesFolderKeepsTheFilesBehindIt(t *testing.T) {
	got := hardened(t, plain(t, withGit+" | f usr/bin/tool t | s opt/deny-gate/bin /usr/bin", v1.Config{}), harden.Options{})
	require.Equal(t, "t", got.text(t, "/usr/bin/tool"))
	require.NotContains(t, strings.Join(got.Notes, "\n"), "removed")
}

func TestAnImageKeepsTheGitThatItsPolicyNames(t *testing.T) {
	image := hardened(t, plain(t, withGit, v1.Config{}), harden.Options{}).Image
	got := hardened(t, testimage.WithLayer(t, image, "f usr/local/bin/git "+program), harden.Options{})
	require.Equal(t, "/usr/bin/git", got.Policy.Git.Real)
}

func TestRefusals(t *testing.T) {
	naming := func(change func(*policyfile.File)) *policyfile.File {
		file := &policyfile.File{Policy: policy.Default()}
		change(file)
		return file
	}
	image, old := plain(t, withGit+" | f etc/passwd toor:x:0:0::/:", v1.Config{}), olderGate(t, policy.Default())
	for _, c := range []struct {
		image   v1.Image
		options harden.Options
		want    string
	}{
		{plain(t, "f usr/bin/git mode=0644 x | f share/git #!/bin/sh | s bin/git nowhere", v1.Config{}), harden.Options{}, "has no git; install git"},
		{testimage.WithLayer(t, old, "f usr/bin/git old"), harden.Options{}, "has no git"},
		{image, harden.Options{Policy: naming(func(f *policyfile.File) { f.NamesRealGit, f.Git.Real = true, "/x/git" })}, "no git at /x/git"},
		{image, harden.Options{User: "0"}, "is root, and the command never runs as root; pass another"},
		{image, harden.Options{User: "toor"}, `"toor" is root`},
		{image, harden.Options{User: "-5"}, "pass a number"},
		{image, harden.Options{User: "nobody"}, "pass a number"},
		{image, harden.Options{User: "7", Policy: naming(func(f *policyfile.File) { f.NamesUser = true })}, "leave one out"},
		{plain(t, withGit, v1.Config{User: "ghost"}), harden.Options{}, "name one with --user"},
		{testimage.WithLayer(t, old, `f etc/deny-gate/policy.json {"version":1}`), harden.Options{}, "doesn't match its label"},
		{testimage.WithLayer(t, old, "f etc/.wh.deny-gate"), harden.Options{}, "doesn't match its label"},
		{plain(t, "f opt/deny-gate/bin/git "+program, v1.Config{}), harden.Options{}, "has no git"},
		{testimage.WithConfig(t, image, func(c *v1.ConfigFile) { c.OS = "windows" }), harden.Options{}, "not for Linux"},
		{testimage.WithConfig(t, image, func(c *v1.ConfigFile) { c.Architecture = "s390x" }), harden.Options{}, "amd64 and arm64 only"},
	} {
		_, err := harden.Image(t.Context(), reader, c.image, c.options)
		require.ErrorContains(t, err, c.want)
	}
}
