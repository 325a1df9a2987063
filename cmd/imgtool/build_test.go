//go:build linux

package main_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	spdxjson "github.com/spdx/tools-golang/json"
	"github.com/spdx/tools-golang/spdxlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/layers/tree"
)

// TestBuild runs groups of tests in parallel. A cache serves one build at a time, so each group
// has its own, and the tests within a group take turns.
func TestBuild(t *testing.T) {
	shared := newBuildFixture(t)
	group := func(name string, test func(*buildFixture, *testing.T)) {
		t.Run(name, func(t *testing.T) {
			f := shared.fork(t)
			t.Parallel()
			test(f, t)
		})
	}
	group("two platforms", (*buildFixture).platforms)
	group("on a given base", (*buildFixture).onGivenBase)
	group("a locked default base", (*buildFixture).lockedDefaultBase)
	group("rootless from an empty cache", (*buildFixture).rootless)
	group("a remote BuildKit", (*buildFixture).remote)
	// This group needs the steps that BuildKit has cached, so it takes the original.
	t.Run("on the built-in images", func(t *testing.T) {
		t.Parallel()
		t.Run("their contents", shared.builtIns)
		t.Run("the toolgap hook", shared.toolgap)
		t.Run("the SBOM", shared.sbom)
		t.Run("a rebuild", shared.rebuild)
		t.Run("a push after a change of policy or shim", shared.push)
		t.Run("missing tools", shared.missingTools)
		t.Run("the examples", shared.examples)
	})
}

// onGivenBase runs the tests that build on a base which the spec names.
func (f *buildFixture) onGivenBase(t *testing.T) {
	f.archive = newAptArchive(t)
	f.base = f.archive.base(t, f.image(t, filepath.Join(f.out, "seat")))
	t.Run("two at once", f.twoAtOnce)
	t.Run("every key of a spec", f.everyKey)
	t.Run("SOURCE_DATE_EPOCH", f.epoch)
	t.Run("the machine's CA", f.hostCA)
	t.Run("locks", f.locks)
	t.Run("a Dockerfile as the base", f.dockerfileBase)
	t.Run("failures", f.failures)
	t.Run("a full disk", f.fullDisk)
	t.Run("signals", f.signals)
}

func (f *buildFixture) builtIns(t *testing.T) {
	f.assertNothingLeft(t)
	sandbox, seat := f.image(t, f.out+"/sandbox"), f.image(t, f.out+"/seat")
	var lines string
	for i, img := range []v1.Image{sandbox, seat} {
		digest, err := img.Digest()
		require.NoError(t, err)
		lines += fmt.Sprintf("%s/%s linux/%s %s\n", f.out, []string{"sandbox", "seat"}[i], runtime.GOARCH, digest)
		f.assertNoSetuidOrAptLists(t, img)
		files := f.tree(t, img)
		for _, name := range []string{"/etc/hostname", "/etc/resolv.conf", "/etc/machine-id", "/var/log/dpkg.log", "/var/cache/ldconfig/aux-cache", "/run/imgtool"} {
			assert.Nil(t, files.Resolve(name).File, name)
		}
		assert.Empty(t, files.Names("/usr/local/share/ca-certificates"))
		assert.Empty(t, files.Names("/dev"))
		marks, err := files.Text(t.Context(), "/var/lib/apt/extended_states")
		require.NoError(t, err)
		assert.NotContains(t, marks, "libapt-pkg", "only some versions of mmdebstrap mark the base's packages")
		// Two builds often agree on this order by chance, so comparing them would miss it.
		gitconfig, err := files.Text(t.Context(), "/etc/gitconfig")
		require.NoError(t, err)
		assert.Regexp(t, `^\[filter "lfs"\]\n\tclean = .*\n\tprocess = .*\n\trequired = true\n\tsmudge = .*\n$`, gitconfig)
	}
	assert.Equal(t, lines, f.output)
	f.assertLean(t, sandbox)

	a, b := configOf(t, sandbox).RootFS.DiffIDs, configOf(t, seat).RootFS.DiffIDs
	assert.Equal(t, a[:3], b[:3], "the base, the packages and the user")
	assert.Equal(t, a[len(a)-2:], b[len(b)-2:], "the gate and the policy")
	assert.Nil(t, f.tree(t, sandbox).Resolve("/usr/bin/tmux").File)
	assert.Equal(t, "uid=1000(agent) gid=1000(agent) groups=1000(agent)\n/home/agent /sandbox/workspaces /sandbox/workspaces/.cache\nagent\nagent\n",
		f.runInImage(t, f.out+"/seat", "bash", "-ec", `{ git lfs version; curl -V; ssh -V; tmux -V; less -V; ps; test -s /etc/ssl/certs/ca-certificates.crt; } >&2
			id; echo $HOME $PWD $XDG_CACHE_HOME; stat -c %U ~ /sandbox/workspaces`))
}

func (f *buildFixture) assertLean(t *testing.T, sandbox v1.Image) {
	t.Helper()
	manifest, err := sandbox.Manifest()
	require.NoError(t, err)
	var size int64
	for _, layer := range manifest.Layers {
		size += layer.Size
	}
	assert.LessOrEqual(t, size, int64(85e6))
	// seat has packages from the base and from two later steps. Java's scripts need man1.
	assert.Empty(t, f.runInImage(t, f.out+"/seat", "bash", "-ec", `cd /usr/share; test -d man/man1
		find doc info locale man -type f ! -name copyright ! -name 'NOTICE*'
		for package in $(dpkg-query -Wf '${Package} '); do test -s doc/$package/copyright || echo $package has no copyright; done`))
}

func (f *buildFixture) assertNoSetuidOrAptLists(t *testing.T, img v1.Image) {
	t.Helper()
	files := f.tree(t, img)
	assert.Empty(t, files.Find(func(_ string, access tree.Access) bool { return access.Mode&(fs.ModeSetuid|fs.ModeSetgid) != 0 }))
	assert.Empty(t, files.Names("/var/lib/apt/lists"))
}

func (f *buildFixture) toolgap(t *testing.T) {
	log := f.runInImage(t, f.out+"/sandbox", "bash", "-c", `for flags in -c -lc -ic -ilc; do bash $flags no-such$flags; done; cat "$SANDBOX_TOOLGAP_FILE"`)
	lines := strings.Split(strings.TrimSpace(log), "\n")
	require.Len(t, lines, 4, log)
	for i, flags := range []string{"-c", "-lc", "-ic", "-ilc"} {
		assert.Contains(t, lines[i], `{"kind":"missing-tool","argv":["no-such`+flags+`"],"cwd":"/sandbox/workspaces","ts":"20`)
	}
}

func (f *buildFixture) sbom(t *testing.T) {
	data, err := os.ReadFile(f.out + "/seat.spdx.json")
	require.NoError(t, err)
	doc, err := spdxjson.Read(bytes.NewReader(data))
	require.NoError(t, err)
	require.NoError(t, spdxlib.ValidateDocument(doc))
	assert.Equal(t, digestsIn(f.output)[1], doc.Packages[0].PackageVersion)
	var debian, modules []string
	for _, p := range doc.Packages[1:] {
		if url := p.PackageExternalReferences[0].Locator; strings.HasPrefix(url, "pkg:deb/debian/") {
			debian = append(debian, p.PackageName+"="+p.PackageVersion)
		} else {
			modules = append(modules, p.PackageName)
		}
	}
	assert.ElementsMatch(t, strings.Fields(f.runInImage(t, f.out+"/seat", "dpkg-query", "-Wf", `${Package}=${Version}\n`)), debian)
	assert.Subset(t, modules, []string{"stdlib", "golang.org/x/sys", "github.com/google/nftables"})
	assert.NotContains(t, modules, "github.com/moby/buildkit", "imgtool's own modules are not the gate's")
}

func (f *buildFixture) rebuild(t *testing.T) {
	dir := t.TempDir()
	result := f.mustRun(t, dir, "build", "--progress", "rawjson")
	ran, cached := result.steps()
	assert.Empty(t, ran)
	assert.NotEmpty(t, cached)
	assert.Equal(t, digestsIn(f.output), result.digests())

	// A corrupt blob must be rewritten even if its size and time are unchanged.
	manifest, err := f.image(t, dir+"/out/seat").Manifest()
	require.NoError(t, err)
	blob := filepath.Join(dir, "out/seat/blobs/sha256", manifest.Layers[2].Digest.Hex)
	info, err := os.Stat(blob)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(blob, make([]byte, info.Size()), 0o644))
	require.NoError(t, os.Chtimes(blob, info.ModTime(), info.ModTime()))
	f.mustRun(t, dir, "build")
	f.mustRun(t, dir, "verify", "--static", "out/seat")
}

func (f *buildFixture) twoAtOnce(t *testing.T) {
	dir := f.project(t, "run: [head -c 3000000 /dev/urandom >/noise]\n")
	var results [2]outcome
	var both sync.WaitGroup
	for i := range results {
		both.Go(func() { results[i] = capture(f.command(dir, "build", "my.yaml")) })
	}
	both.Wait()
	for _, result := range results {
		require.Zero(t, result.code, result.stderr)
	}
	assert.Equal(t, results[0].stdout, results[1].stdout)
	f.mustRun(t, dir, "verify", "--static", "out/my")
	f.assertNothingLeft(t)
}

// rootless also tests reproducibility: the digests must match those of a build with another user,
// cache, folder, time, time zone and umask, on a host whose apt trusts no keys.
func (f *buildFixture) rootless(t *testing.T) {
	testenv.Need(t, "rootlesskit", "newuidmap", "setpriv")
	home := publicTempDir(t)
	etc := tempDirWith(t, "passwd", "root:x:0:0::/root:/bin/sh\nbuilder:x:4242:4242::"+home+":/bin/sh\n",
		"subuid", "builder:300000:65536\n", "subgid", "builder:300000:65536\n")
	cmd := withEnv(f.command(home, "build"), "HOME="+home, "USER=builder", "XDG_CACHE_HOME=", "DOCKER_CONFIG=", "TZ=Asia/Tokyo")
	result := mustSucceed(t, inNamespaces(cmd, "--mount", `for name in passwd subuid subgid; do mount --bind '`+etc+`'/$name /etc/$name; done
		mount -t tmpfs -o mode=755 none /etc/apt/trusted.gpg.d
		umask 077; exec setpriv --reuid 4242 --regid 4242 --clear-groups`))
	assert.Equal(t, digestsIn(f.output), result.digests())
	f.assertNothingLeft(t)
}
