//go:build linux

package main_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
)

func TestBuildRefusesWrongUsage(t *testing.T) {
	dir := buildFolder(t, "a/x.yaml", "extends: seat", "b/x.yaml", "extends: seat")
	for args, want := range map[string]string{
		"build sandbx":                                           `did you mean the built-in "sandbox"?`,
		"build a/x.yaml b/x.yaml":                                "two of these specs make an image named x",
		"build --to oci:one":                                     "--to names one place for sandbox and seat",
		"build --sbom=one.json":                                  "--sbom names one place",
		"build seat --sbom one.json":                             "write --sbom=one.json",
		"build seat --to oci:one --out two":                      "give one",
		"build seat --to=":                                       "is empty",
		"build seat --platform linux/s390x":                      "choose linux/amd64, linux/arm64 or both",
		"build seat --platform windows/amd64":                    "choose linux/amd64",
		"build seat --buildkit localhost:1234":                   "start it with unix://, tcp://",
		"build seat --tlscacert ca.pem":                          "name it with --buildkit",
		"build seat --buildkit unix:///x --tlskey k":             "give both",
		"build seat --cache-to Not/A/Reference":                  "--cache-to: ",
		"build seat --cache-to type=inline":                      "would not hold every step",
		"build seat --progress loud":                             "choose auto, plain",
		"build seat --locked":                                    "there is no lock seat.lock.json; run imgtool lock first",
		"build seat --platform amd64,arm64 --to docker-daemon:x": "holds one platform",
	} {
		cmd := exec.Command(testenv.Imgtool(t), strings.Fields(args)...)
		cmd.Dir, cmd.Env = dir, []string{"XDG_CACHE_HOME=" + t.TempDir()}
		result := buildRun(cmd)
		assert.Equal(t, 2, result.code, args)
		assert.Contains(t, result.stderr, want, args)
	}
	result := buildRun(buildWith(exec.Command(testenv.Imgtool(t), "build"), "SOURCE_DATE_EPOCH=yesterday"))
	assert.Contains(t, result.stderr, "whole seconds since 1970")
}

func (r *buildRig) failures(t *testing.T) {
	r.archive.offer(t, "vanished 1", "needy 1 absent")
	require.NoError(t, os.Remove(r.archive.dir+"/vanished_1.deb"))
	dir := r.project(t, "")
	before := r.ok(t, dir, "build", "my.yaml").digests()
	build := func(spec string, args ...string) buildResult {
		buildWrite(t, dir+"/my.yaml", "base: "+r.base+"\n"+spec)
		return buildRun(r.command(dir, append([]string{"build", "my.yaml"}, args...)...))
	}
	r.refuses(t, build("packages:\n- filler\n- f.ller\n"), "my.yaml:4: packages.1", "has no package f.ller")
	r.refuses(t, build("packages: [filler=9]\n"), "has no package filler=9")
	r.refuses(t, build("packages: [vanished]\n"), "downloading the packages of my", "404", "run the command again")
	r.refuses(t, build("packages: [needy]\n"), "my.yaml:2: packages: apt could not install")
	r.refuses(t, build("run:\n- 'true'\n- |\n  echo its reason >&2\n  false | cat\n  echo not reached\n"), "my.yaml:4: run.1", "its reason")
	r.refuses(t, build("run: [exit 7]\n"), "exit code: 7")
	r.refuses(t, build("run: [{command: 'true', secrets: [{env: NOT_SET}]}]\n"), "my.yaml:2: run.0.secrets.0", "NOT_SET is not set")
	r.refuses(t, build("files: [{content: x, to: /x, owner: nemo}]\n"), "my.yaml:2: files", "nemo")
	r.refuses(t, build("user: nemo\n"), "my.yaml:2: user", `no user "nemo"`)
	r.refuses(t, build("run: [rm /usr/bin/git /usr/lib/git-core/git]\n"), "has no git")

	noApt := "oci:" + t.TempDir()
	require.NoError(t, store.Save(t.Context(), noApt, []v1.Image{testimage.Plain(t)}, store.Options{}))
	r.refuses(t, build("", "--base", noApt), "the base has no apt-get")

	// Twice, as a failed check must not be remembered as one that was done.
	for range 2 {
		result := build("run: [chown agent /usr/bin/git /usr/lib/git-core/git]\n")
		assert.Equal(t, 1, result.code, result.stderr)
		assert.Contains(t, result.stdout, "/usr/bin/git")
		assert.Contains(t, result.stderr, "nothing was saved")
	}
	digest, err := r.image(t, dir+"/out/my").Digest()
	require.NoError(t, err)
	assert.Equal(t, before, []string{digest.String()})
	r.ok(t, dir, "verify", "--static", "out/my")

	offline := buildAfter(buildWith(r.command(dir, "build"), "XDG_CACHE_HOME="+t.TempDir()), "--net", "exec")
	r.refuses(t, buildRun(offline), "bootstrapping Debian with mmdebstrap", "check the network")
}

func (r *buildRig) missingTools(t *testing.T) {
	path := t.TempDir()
	for _, tool := range []string{"runc", "unshare", "mmdebstrap"} {
		result := buildRun(buildWith(r.command(path, "build"), "PATH="+path, "XDG_CACHE_HOME="+t.TempDir()))
		r.refuses(t, result, tool+", which", "is not on PATH", "apt-get install")
		program, err := exec.LookPath(tool)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(program, filepath.Join(path, tool)))
	}
	require.NoError(t, os.Rename(r.bin+"/buildkitd", r.bin+"/away"))
	defer func() { require.NoError(t, os.Rename(r.bin+"/away", r.bin+"/buildkitd")) }()
	r.refuses(t, buildRun(buildWith(r.command(path, "build"), "PATH="+path)), "there is no buildkitd, and no Go toolchain")

	require.NoError(t, os.Symlink(r.bin+"/away", path+"/buildkitd"))
	buildOK(t, buildWith(r.command(path, "build", "seat"), "PATH="+path))
}

// fullDisk runs out of room first while imgtool copies the base, then while BuildKit unpacks it.
func (r *buildRig) fullDisk(t *testing.T) {
	dir, cache := r.project(t, ""), t.TempDir()
	for _, size := range []string{"8m", "240m"} {
		cmd := buildWith(r.command(dir, "build", "my.yaml"), "XDG_CACHE_HOME="+cache)
		result := buildRun(buildAfter(cmd, "--mount", "mount -t tmpfs -o size="+size+" none '"+cache+"'; exec"))
		r.refuses(t, result, "no space left on device", "free some space")
	}
}

func (r *buildRig) signals(t *testing.T) {
	nap := strconv.Itoa(1_000_000 + os.Getpid())
	dir := r.project(t, "run: [echo $((6*7))-asleep; sleep "+nap+"]\n")
	// signalAt signals imgtool once it has printed a word and ready holds.
	signalAt := func(cmd *exec.Cmd, word string, ready func() bool, signal syscall.Signal) buildResult {
		stderr, err := cmd.StderrPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		var log strings.Builder
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if log.WriteString(lines.Text() + "\n"); word != "" && strings.Contains(lines.Text(), word) {
				assert.Eventually(t, ready, 5*time.Minute, 10*time.Millisecond)
				require.NoError(t, cmd.Process.Signal(signal))
				word = ""
			}
		}
		_ = cmd.Wait()
		return buildResult{stderr: log.String(), code: cmd.ProcessState.ExitCode()}
	}
	asleep := func() bool { return len(buildProcesses(nap)) > 0 }
	r.refuses(t, signalAt(r.command(dir, "build", "my.yaml"), "42-asleep", asleep, syscall.SIGINT), "interrupted")
	assert.False(t, asleep())
	assert.NoDirExists(t, dir+"/out")

	// dpkg runs while mmdebstrap has its mounts in place.
	unpacking := func() bool {
		found, _ := filepath.Glob(r.tmp + "/*/mmdebstrap.*/var/lib/dpkg/info/*.list")
		return len(found) > 0
	}
	cold := buildWith(r.command(dir, "build"), "XDG_CACHE_HOME="+t.TempDir())
	r.refuses(t, signalAt(cold, "bootstrapping", unpacking, syscall.SIGTERM), "interrupted")

	signalAt(r.command(dir, "build", "my.yaml"), "42-asleep", asleep, syscall.SIGKILL)
	require.Eventually(t, func() bool { return !asleep() && len(buildProcesses(r.tmp)) == 0 }, 5*time.Minute, 10*time.Millisecond)
	r.ok(t, r.project(t, ""), "build", "my.yaml")
	// What a killed imgtool can't remove must not fail the tests that follow.
	buildOK(t, exec.Command("find", r.tmp, r.cache+"/imgtool/build/scratch", "-mindepth", "1", "-delete"))
}
