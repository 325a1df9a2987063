//go:build linux

package main_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers/tree"
)

// buildFixture is an installed imgtool whose cache holds a build of sandbox and seat. Building from
// an empty cache is slow, so all tests of build and lock are subtests that share one fixture.
type buildFixture struct {
	// bin holds imgtool, its gate and buildkitd, as an unpacked archive does.
	bin string
	// cache and tmp are imgtool's XDG_CACHE_HOME and TMPDIR.
	cache, tmp string
	registry   string
	// out is the folder of the two images, and output what their build printed.
	out, output string
	// lockDir is the folder of their locks.
	lockDir string
	// base names an image that has the packages of every spec already, so builds on it are quick.
	// It takes further packages from archive. onGivenBase sets both.
	base    string
	archive *aptArchive
	reader  *tree.Reader
}

func newBuildFixture(t *testing.T) *buildFixture {
	testenv.NeedRoot(t)
	testenv.Need(t, "mmdebstrap", "runc", "unshare", "dpkg-deb")
	f := &buildFixture{
		bin: publicTempDir(t), cache: t.TempDir(), tmp: publicTempDir(t),
		out: t.TempDir(), lockDir: t.TempDir(), reader: &tree.Reader{},
		registry: testenv.Registry(t, "a password"),
	}
	imgtool := testenv.Imgtool(t)
	gates, err := filepath.Glob(imgtool + "-gate-*")
	require.NoError(t, err)
	require.NoError(t, exec.Command("cp", append(gates, imgtool, testbuildkit.Program(t), f.bin)...).Run())

	// Images that the tests run are unpacked in a cache apart from those of the builds.
	testenv.EmptyCache(t)

	// lock always bootstraps and installs afresh, so it goes first and the build takes its steps.
	f.mustRun(t, f.lockDir, "lock")
	f.output = f.mustRun(t, t.TempDir(), "build", "--out", f.out, "--sbom", "--cache-to", f.registry+"/cache").stdout
	return f
}

// fork returns a copy with folders of its own. Its cache has the base and the finished layers, but
// none of BuildKit's steps.
func (f *buildFixture) fork(t *testing.T) *buildFixture {
	fork := *f
	fork.bin, fork.cache, fork.tmp = publicTempDir(t), t.TempDir(), publicTempDir(t)
	require.NoError(t, os.Mkdir(fork.cache+"/imgtool", 0o700))
	mustSucceed(t, exec.Command("cp", "-al", f.bin+"/.", fork.bin))
	mustSucceed(t, exec.Command("cp", "-a", f.cache+"/imgtool/build", fork.cache+"/imgtool"))
	return &fork
}

// project makes a folder whose my.yaml starts from f.base.
func (f *buildFixture) project(t *testing.T, spec string, files ...string) string {
	return tempDirWith(t, append(files, "my.yaml", "base: "+f.base+"\n"+spec)...)
}

func (f *buildFixture) command(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(f.bin, "imgtool"), args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+f.cache, "TMPDIR="+f.tmp,
		"BUILDKIT_HOST=", "BUILDKIT_PROGRESS=", "SOURCE_DATE_EPOCH=")
	return cmd
}

// inNamespaces wraps a command so that it runs in new namespaces, after a script. The command is
// appended to the script's last line, which is usually exec.
func inNamespaces(cmd *exec.Cmd, namespaces, script string) *exec.Cmd {
	wrapped := exec.Command("unshare", append([]string{namespaces, "sh", "-ec", script + ` "$@"`, "sh"}, cmd.Args...)...)
	wrapped.Dir, wrapped.Env = cmd.Dir, cmd.Env
	return wrapped
}

func (f *buildFixture) mustRun(t *testing.T, dir string, args ...string) outcome {
	t.Helper()
	return mustSucceed(t, f.command(dir, args...))
}

// assertRefused asserts that imgtool exited 2, ended with one error message that contains all the
// parts, and left nothing behind.
func (f *buildFixture) assertRefused(t *testing.T, result outcome, parts ...string) {
	t.Helper()
	require.Equal(t, 2, result.code, result.stderr)
	messages := regexp.MustCompile(`(?m)^imgtool: .*\n`).FindAllString(result.stderr, -1)
	require.Len(t, messages, 1, result.stderr)
	assert.True(t, strings.HasSuffix(result.stderr, messages[0]), result.stderr)
	for _, part := range parts {
		assert.Contains(t, messages[0], part)
	}
	f.assertNothingLeft(t)
}

// assertNothingLeft asserts that imgtool left no process, mount or temporary file.
func (f *buildFixture) assertNothingLeft(t *testing.T) {
	t.Helper()
	assert.Empty(t, commandLinesWith(f.tmp))
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	assert.NotContains(t, string(mounts), f.cache)
	assert.NotContains(t, string(mounts), f.tmp)
	for _, dir := range []string{f.tmp, filepath.Join(f.cache, "imgtool/build/scratch")} {
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, entries, dir)
	}
}

// commandLinesWith lists the running processes' command lines that contain a word.
func commandLinesWith(word string) []string {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	var found []string
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(word)) {
			found = append(found, string(line))
		}
	}
	return found
}

func (o outcome) digests() []string {
	return digestsIn(o.stdout)
}

// steps lists the specs' steps that ran and those that were cached, from the output of a build
// with --progress rawjson.
func (o outcome) steps() (ran, cached []string) {
	step := regexp.MustCompile(`^\[\S+ \S+\] (install|run|copy)`)
	for line := range strings.Lines(o.stderr) {
		var update client.SolveStatus
		if json.Unmarshal([]byte(line), &update) != nil {
			continue
		}
		for _, v := range update.Vertexes {
			switch {
			case v.Completed == nil || !step.MatchString(v.Name):
			case v.Cached:
				cached = append(cached, v.Name)
			default:
				ran = append(ran, v.Name)
			}
		}
	}
	// Fetching a cached step's layer is shown as more work on that step.
	return slices.DeleteFunc(ran, func(name string) bool { return slices.Contains(cached, name) }), cached
}

func (f *buildFixture) images(t *testing.T, name string) []v1.Image {
	t.Helper()
	source, err := store.Open(t.Context(), name, store.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = source.Close() })
	return source.Images
}

func (f *buildFixture) image(t *testing.T, name string) v1.Image {
	t.Helper()
	return f.images(t, name)[0]
}

func (f *buildFixture) tree(t *testing.T, img v1.Image) *tree.Tree {
	t.Helper()
	files, err := f.reader.Read(t.Context(), img, "")
	require.NoError(t, err)
	return files
}

func configOf(t *testing.T, img v1.Image) *v1.ConfigFile {
	t.Helper()
	config, err := img.ConfigFile()
	require.NoError(t, err)
	return config
}

// runInImage runs a command in an image, through its entrypoint, and returns what it printed.
func (f *buildFixture) runInImage(t *testing.T, image string, command ...string) string {
	t.Helper()
	runc, err := engine.Open(t.Context(), "runc")
	require.NoError(t, err)
	prepared, err := runc.Prepare(t.Context(), f.image(t, image))
	require.NoError(t, err)
	defer prepared.Close()
	var stdout, stderr strings.Builder
	code, err := prepared.Run(t.Context(), engine.Launch{Command: command, Stdout: &stdout, Stderr: &stderr})
	require.NoError(t, err)
	require.Zero(t, code, "%s%s", &stdout, &stderr)
	return stdout.String()
}
