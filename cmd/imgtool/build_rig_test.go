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

// buildRig is an installed imgtool whose cache holds one cold build of sandbox and seat. Cold
// builds are slow, so all tests of build and lock are subtests that share it.
type buildRig struct {
	// bin holds imgtool, its gate and buildkitd, as an unpacked archive does.
	bin        string
	cache, tmp string
	registry   string
	// out holds the cold build's images, and printed what that build printed.
	out, printed string
	// locked is the folder that holds the locks of both images.
	locked string
	// base has what every image needs already, and takes its packages from archive.
	base    string
	archive *buildArchive
	reader  *tree.Reader
}

func newBuildRig(t *testing.T) *buildRig {
	testenv.NeedRoot(t)
	testenv.Need(t, "mmdebstrap", "runc", "unshare", "dpkg-deb")
	r := &buildRig{bin: buildOpenDir(t), cache: t.TempDir(), tmp: buildOpenDir(t), out: t.TempDir(), registry: testenv.Registry(t, "a password")}
	imgtool := testenv.Imgtool(t)
	gates, err := filepath.Glob(imgtool + "-gate-*")
	require.NoError(t, err)
	require.NoError(t, exec.Command("cp", append(gates, imgtool, testbuildkit.Program(t), r.bin)...).Run())

	// Images that the tests run are unpacked in a cache apart from those of the builds.
	testenv.EmptyCache(t)

	// lock always bootstraps and installs afresh, so it goes first and the build takes its steps.
	r.locked, r.reader = t.TempDir(), &tree.Reader{}
	r.ok(t, r.locked, "lock")
	r.printed = r.ok(t, t.TempDir(), "build", "--out", r.out, "--sbom", "--cache-to", r.registry+"/cache").stdout
	return r
}

// fork returns a copy with folders of its own. Its cache has the base and the finished layers, but
// none of BuildKit's steps.
func (r *buildRig) fork(t *testing.T) *buildRig {
	fork := *r
	fork.bin, fork.cache, fork.tmp = buildOpenDir(t), t.TempDir(), buildOpenDir(t)
	require.NoError(t, os.Mkdir(fork.cache+"/imgtool", 0o700))
	buildOK(t, exec.Command("cp", "-al", r.bin+"/.", fork.bin))
	buildOK(t, exec.Command("cp", "-a", r.cache+"/imgtool/build", fork.cache+"/imgtool"))
	return &fork
}

// buildOpenDir makes a folder that any user can use, with a path short enough for a socket below it.
func buildOpenDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "build") //nolint:usetesting // t.TempDir is neither
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o777))
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// buildFolder makes a folder of the given files, in pairs of name and text.
func buildFolder(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for pair := range slices.Chunk(files, 2) {
		buildWrite(t, filepath.Join(dir, pair[0]), pair[1])
	}
	return dir
}

func buildWrite(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}

// project makes a folder whose my.yaml starts from the quick base.
func (r *buildRig) project(t *testing.T, spec string, files ...string) string {
	return buildFolder(t, append(files, "my.yaml", "base: "+r.base+"\n"+spec)...)
}

func (r *buildRig) command(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(r.bin, "imgtool"), args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+r.cache, "TMPDIR="+r.tmp, "BUILDKIT_HOST=", "BUILDKIT_PROGRESS=", "SOURCE_DATE_EPOCH=")
	return cmd
}

func buildWith(cmd *exec.Cmd, env ...string) *exec.Cmd {
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

// buildAfter runs a script and then the command, both in new namespaces.
func buildAfter(cmd *exec.Cmd, namespaces, script string) *exec.Cmd {
	wrapped := exec.Command("unshare", append([]string{namespaces, "sh", "-ec", script + ` "$@"`, "sh"}, cmd.Args...)...)
	wrapped.Dir, wrapped.Env = cmd.Dir, cmd.Env
	return wrapped
}

type buildResult struct {
	stdout, stderr string
	code           int
}

func buildRun(cmd *exec.Cmd) buildResult {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		return buildResult{stderr: err.Error(), code: -1}
	}
	return buildResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func buildOK(t *testing.T, cmd *exec.Cmd) buildResult {
	t.Helper()
	result := buildRun(cmd)
	require.Zero(t, result.code, "%s%s", result.stdout, result.stderr)
	return result
}

func (r *buildRig) ok(t *testing.T, dir string, args ...string) buildResult {
	t.Helper()
	return buildOK(t, r.command(dir, args...))
}

// refuses asserts exit 2, one last message that holds all the parts, and that nothing is left behind.
func (r *buildRig) refuses(t *testing.T, result buildResult, parts ...string) {
	t.Helper()
	require.Equal(t, 2, result.code, result.stderr)
	messages := regexp.MustCompile(`(?m)^imgtool: .*\n`).FindAllString(result.stderr, -1)
	require.Len(t, messages, 1, result.stderr)
	assert.True(t, strings.HasSuffix(result.stderr, messages[0]), result.stderr)
	for _, part := range parts {
		assert.Contains(t, messages[0], part)
	}
	r.leftNothing(t)
}

func (r *buildRig) leftNothing(t *testing.T) {
	t.Helper()
	assert.Empty(t, buildProcesses(r.tmp))
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	assert.NotContains(t, string(mounts), r.cache)
	assert.NotContains(t, string(mounts), r.tmp)
	for _, dir := range []string{r.tmp, filepath.Join(r.cache, "imgtool/build/scratch")} {
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, entries, dir)
	}
}

// buildProcesses lists the command lines that hold a word.
func buildProcesses(word string) []string {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	var found []string
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(word)) {
			found = append(found, string(line))
		}
	}
	return found
}

func (r buildResult) digests() []string {
	return buildDigests(r.stdout)
}

func buildDigests(printed string) []string {
	return regexp.MustCompile(`sha256:\w{64}`).FindAllString(printed, -1)
}

// steps reads a build with --progress rawjson, and lists the specs' steps that ran and those that were cached.
func (r buildResult) steps() (ran, cached []string) {
	step := regexp.MustCompile(`^\[\S+ \S+\] (install|run|copy)`)
	for line := range strings.Lines(r.stderr) {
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

func (r *buildRig) images(t *testing.T, name string) []v1.Image {
	t.Helper()
	source, err := store.Open(t.Context(), name, store.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = source.Close() })
	return source.Images
}

func (r *buildRig) image(t *testing.T, name string) v1.Image {
	t.Helper()
	return r.images(t, name)[0]
}

func (r *buildRig) tree(t *testing.T, img v1.Image) *tree.Tree {
	t.Helper()
	files, err := r.reader.Read(t.Context(), img, "")
	require.NoError(t, err)
	return files
}

func buildConfig(t *testing.T, img v1.Image) *v1.ConfigFile {
	t.Helper()
	config, err := img.ConfigFile()
	require.NoError(t, err)
	return config
}

// inside runs a command in an image, through its entrypoint, and returns what it printed.
func (r *buildRig) inside(t *testing.T, image string, command ...string) string {
	t.Helper()
	runc, err := engine.Open(t.Context(), "runc")
	require.NoError(t, err)
	prepared, err := runc.Prepare(t.Context(), r.image(t, image))
	require.NoError(t, err)
	defer prepared.Close()
	var stdout, stderr strings.Builder
	code, err := prepared.Run(t.Context(), engine.Launch{Command: command, Stdout: &stdout, Stderr: &stderr})
	require.NoError(t, err)
	require.Zero(t, code, "%s%s", &stdout, &stderr)
	return stdout.String()
}
