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
	dir := tempDirWith(t, "a/x.yaml", "extends: seat", "b/x.yaml", "extends: seat",
		"Dockerfile", "FROM scratch", "on.yaml", "base: Dockerfile", "devcontainer.json", "{}")
	for args, want := range map[string]string{
		"build sandbx":                                           `did you mean the built-in "sandbox"?`,
		"build a/x.yaml b/x.yaml":                                "two of these specs make an image named x",
		"build --sbom devcontainer.json":                         "devcontainer.json:1: this names no image",
		"build a/Dockerfile":                                     `there is no Dockerfile "a/Dockerfile"`,
		"build -f Dockerfile a b":                                "one folder as its context",
		"build -f Dockerfile nowhere":                            "nowhere, is not a folder",
		"build seat --build-arg A=1":                             "are for a Dockerfile",
		"build on.yaml --user 7":                                 "write the keys policy and user",
		"build Dockerfile --policy=":                             "--policy is empty",
		"build Dockerfile --base oci:x":                          "--build-context NAME=SOURCE",
		"build Dockerfile --secret id=a,env=NOT_SET":             "--secret id=a: its variable is not set",
		"build Dockerfile --locked":                              "a lock can't pin what Dockerfile builds",
		"build seat --base Dockerfile --locked":                  "a lock can't pin",
		"lock on.yaml":                                           "a lock can't pin",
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
		result := capture(cmd)
		assert.Equal(t, 2, result.code, args)
		assert.Contains(t, result.stderr, want, args)
	}
	result := capture(withEnv(exec.Command(testenv.Imgtool(t), "build"), "SOURCE_DATE_EPOCH=yesterday"))
	assert.Contains(t, result.stderr, "whole seconds since 1970")
}

func (f *buildFixture) failures(t *testing.T) {
	f.archive.publish(t, "vanished 1", "needy 1 absent")
	require.NoError(t, os.Remove(f.archive.dir+"/vanished_1.deb"))
	dir := f.project(t, "")
	before := f.mustRun(t, dir, "build", "my.yaml").digests()
	build := func(spec string, args ...string) outcome {
		writeText(t, dir+"/my.yaml", "base: "+f.base+"\n"+spec)
		return capture(f.command(dir, append([]string{"build", "my.yaml"}, args...)...))
	}
	f.assertRefused(t, build("packages:\n- filler\n- f.ller\n"), "my.yaml:4: packages.1", "has no package f.ller")
	f.assertRefused(t, build("packages: [filler=9]\n"), "has no package filler=9")
	f.assertRefused(t, build("packages: [vanished]\n"), "downloading the packages of my", "404", "run the command again")
	f.assertRefused(t, build("packages: [needy]\n"), "my.yaml:2: packages: apt could not install")
	f.assertRefused(t, build("run:\n- 'true'\n- |\n  echo its reason >&2\n  false | cat\n  echo not reached\n"), "my.yaml:4: run.1", "its reason")
	f.assertRefused(t, build("run: [exit 7]\n"), "exit code: 7")
	f.assertRefused(t, build("run: [{command: 'true', secrets: [{env: NOT_SET}]}]\n"), "my.yaml:2: run.0.secrets.0", "NOT_SET is not set")
	f.assertRefused(t, build("files: [{content: x, to: /x, owner: nemo}]\n"), "my.yaml:2: files", "nemo")
	f.assertRefused(t, build("user: nemo\n"), "my.yaml:2: user", `no user "nemo"`)
	f.assertRefused(t, build("run: [rm /usr/bin/git /usr/lib/git-core/git]\n"), "has no git")

	noApt := "oci:" + t.TempDir()
	require.NoError(t, store.Save(t.Context(), noApt, []v1.Image{testimage.Plain(t)}, store.Options{}))
	f.assertRefused(t, build("", "--base", noApt), "the base has no apt-get")

	// Twice, because the cache must not record a failed check as done.
	for range 2 {
		result := build("run: [chown agent /usr/bin/git /usr/lib/git-core/git]\n")
		assert.Equal(t, 1, result.code, result.stderr)
		assert.Contains(t, result.stdout, "/usr/bin/git")
		assert.Contains(t, result.stderr, "nothing was saved")
	}
	digest, err := f.image(t, dir+"/out/my").Digest()
	require.NoError(t, err)
	assert.Equal(t, before, []string{digest.String()})
	f.mustRun(t, dir, "verify", "--static", "out/my")

	offline := inNamespaces(withEnv(f.command(dir, "build"), "XDG_CACHE_HOME="+t.TempDir()), "--net", "exec")
	f.assertRefused(t, capture(offline), "bootstrapping Debian with mmdebstrap", "check the network")
}

func (f *buildFixture) missingTools(t *testing.T) {
	path := t.TempDir()
	for _, tool := range []string{"runc", "unshare", "mmdebstrap"} {
		result := capture(withEnv(f.command(path, "build"), "PATH="+path, "XDG_CACHE_HOME="+t.TempDir()))
		f.assertRefused(t, result, tool+", which", "is not on PATH", "apt-get install")
		program, err := exec.LookPath(tool)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(program, filepath.Join(path, tool)))
	}
	require.NoError(t, os.Rename(f.bin+"/buildkitd", f.bin+"/away"))
	defer func() { require.NoError(t, os.Rename(f.bin+"/away", f.bin+"/buildkitd")) }()
	f.assertRefused(t, capture(withEnv(f.command(path, "build"), "PATH="+path)), "there is no buildkitd, and no Go toolchain")

	require.NoError(t, os.Symlink(f.bin+"/away", path+"/buildkitd"))
	mustSucceed(t, withEnv(f.command(path, "build", "seat"), "PATH="+path))
}

// fullDisk runs out of space first while imgtool copies the base, then while BuildKit unpacks it.
func (f *buildFixture) fullDisk(t *testing.T) {
	dir, cache := f.project(t, ""), t.TempDir()
	for _, size := range []string{"8m", "240m"} {
		cmd := withEnv(f.command(dir, "build", "my.yaml"), "XDG_CACHE_HOME="+cache)
		result := capture(inNamespaces(cmd, "--mount", "mount -t tmpfs -o size="+size+" none '"+cache+"'; exec"))
		f.assertRefused(t, result, "no space left on device", "free some space")
	}
}

func (f *buildFixture) signals(t *testing.T) {
	// The odd duration identifies this test's sleep among the machine's processes.
	seconds := strconv.Itoa(1_000_000 + os.Getpid())
	dir := f.project(t, "run: [echo $((6*7))-asleep; sleep "+seconds+"]\n")
	// signalAt signals imgtool once it has printed the word and ready returns true.
	signalAt := func(cmd *exec.Cmd, word string, ready func() bool, signal syscall.Signal) outcome {
		stderr, err := cmd.StderrPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		var log strings.Builder
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			log.WriteString(lines.Text() + "\n")
			if word != "" && strings.Contains(lines.Text(), word) {
				assert.Eventually(t, ready, 5*time.Minute, 10*time.Millisecond)
				require.NoError(t, cmd.Process.Signal(signal))
				word = ""
			}
		}
		_ = cmd.Wait()
		return outcome{stderr: log.String(), code: cmd.ProcessState.ExitCode()}
	}
	asleep := func() bool { return len(commandLinesWith(seconds)) > 0 }
	f.assertRefused(t, signalAt(f.command(dir, "build", "my.yaml"), "42-asleep", asleep, syscall.SIGINT), "interrupted")
	assert.False(t, asleep())
	assert.NoDirExists(t, dir+"/out")

	// Interrupt while dpkg runs, because mmdebstrap has its mounts in place then.
	unpacking := func() bool {
		found, _ := filepath.Glob(f.tmp + "/*/mmdebstrap.*/var/lib/dpkg/info/*.list")
		return len(found) > 0
	}
	cold := withEnv(f.command(dir, "build"), "XDG_CACHE_HOME="+t.TempDir())
	f.assertRefused(t, signalAt(cold, "bootstrapping", unpacking, syscall.SIGTERM), "interrupted")

	signalAt(f.command(dir, "build", "my.yaml"), "42-asleep", asleep, syscall.SIGKILL)
	require.Eventually(t, func() bool { return !asleep() && len(commandLinesWith(f.tmp)) == 0 }, 5*time.Minute, 10*time.Millisecond)
	f.mustRun(t, f.project(t, ""), "build", "my.yaml")
	// What a killed imgtool can't remove must not fail the tests that follow.
	mustSucceed(t, exec.Command("find", f.tmp, f.cache+"/imgtool/build/scratch", "-mindepth", "1", "-delete"))
}
