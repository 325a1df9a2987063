package layers_test

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/measure"
)

func ownGate(t *testing.T) v1.Layer {
	layer, err := layers.Gate(t.Context(), runtime.GOARCH)
	require.NoError(t, err)
	return layer
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestGateHoldsRootOwnedStaticFiles(t *testing.T) {
	layer := ownGate(t)
	require.NoError(t, validate.Layer(layer))

	modes := map[string]int64{}
	for archive := tar.NewReader(must(layer.Uncompressed())); ; {
		header, err := archive.Next()
		if err == io.EOF {
			break
		}
		require.NoError(t, err)
		modes[header.Name] = header.Mode
		assert.Zero(t, header.Uid+header.Gid, header.Name)
		if header.Typeflag == tar.TypeReg && header.Mode == 0o755 && "/"+header.Name != gate.SSH {
			binary := must(elf.NewFile(bytes.NewReader(must(io.ReadAll(archive)))))
			assert.Nil(t, binary.Section(".interp"), "%s is linked dynamically", header.Name)
		}
	}
	assert.Equal(t, map[string]int64{
		"etc/": 0o755, "etc/profile.d/": 0o755, "etc/profile.d/deny-gate.sh": 0o644,
		"opt/": 0o755, "opt/deny-gate/": 0o755, "opt/deny-gate/bin/": 0o755,
		"opt/deny-gate/bin/git": 0o755, "opt/deny-gate/bin/sandbox-egress-init": 0o755,
		"opt/deny-gate/bin/deny-gate-proofs": 0o755, "opt/deny-gate/bin/deny-gate-keeper": 0o755,
		"opt/deny-gate/bin/deny-gate": 0o755, "opt/deny-gate/bin/ssh": 0o755, "opt/deny-gate/deny-gate.md": 0o644,
	}, modes)
}

func TestGateIsTheSameFromAnotherCheckoutUntilItsSourceChanges(t *testing.T) {
	testenv.Slow(t, "builds the gate twice")
	want := must(ownGate(t).Digest())

	other := t.TempDir()
	list := exec.Command("go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}",
		"./cmd/deny-gate", "./cmd/deny-gate-git", "./cmd/deny-gate-keeper", "./cmd/deny-gate-proofs", "./cmd/sandbox-egress-init")
	list.Dir = testenv.Checkout()
	copyArgs := []string{"-R", "--parents", "-t", other, "go.mod", "go.sum", "docs/deny-gate.md"}
	for dir := range strings.Lines(string(must(list.Output()))) {
		copyArgs = append(copyArgs, must(filepath.Rel(list.Dir, strings.TrimSpace(dir))))
	}
	cp := exec.Command("cp", copyArgs...)
	cp.Dir = list.Dir
	require.NoError(t, cp.Run())
	testenv.EmptyCache(t)
	t.Setenv("GOFLAGS", "-tags=other -buildvcs=true")
	t.Setenv("GOAMD64", "v3")
	assert.Equal(t, want, must(must(layers.BuildGate(t.Context(), other, runtime.GOARCH)).Digest()))

	change := "package main\n\nfunc init() { println() }\n"
	require.NoError(t, os.WriteFile(filepath.Join(other, "cmd/deny-gate-git/change.go"), []byte(change), 0o644))
	assert.NotEqual(t, want, must(must(layers.BuildGate(t.Context(), other, runtime.GOARCH)).Digest()))
}

func TestExtractedFilesMeasureAsTheLayerUnderAnyUmask(t *testing.T) {
	layer, dir := ownGate(t), filepath.Join(t.TempDir(), "gate")
	defer syscall.Umask(syscall.Umask(0o077))
	require.NoError(t, layers.ExtractGate(layer, dir))

	assert.Equal(t, must(layer.DiffID()).String(), must(measure.Gate(os.DirFS(dir))))
	for _, name := range []string{"/", "/opt", gate.Bin, gate.Shim} {
		assert.Equal(t, os.FileMode(0o755), must(os.Stat(dir+name)).Mode().Perm(), name)
	}
}

func TestExtractWritesNothingFromAnotherLayer(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "gate")
	layer := must(layers.FromEntries([]layers.Entry{{Header: tar.Header{Name: gate.Profile[1:]}, Body: []byte("x")}}))
	require.ErrorContains(t, layers.ExtractGate(layer, dir), "has no /opt/deny-gate/bin/")
	assert.NoDirExists(t, dir)
}

func TestProfileScriptPutsTheGateFirstOnce(t *testing.T) {
	for path, want := range map[string]string{
		"/usr/bin:/bin":           "/opt/deny-gate/bin:/usr/bin:/bin",
		"/opt/deny-gate/bin:/bin": "/opt/deny-gate/bin:/bin",
		"/bin:/opt/deny-gate/bin": "/opt/deny-gate/bin:/bin:/opt/deny-gate/bin",
		"":                        "/opt/deny-gate/bin",
	} {
		out := must(exec.Command("sh", "-c", `PATH=$1; . ./deny-gate.sh; printf %s "$PATH"`, "sh", path).Output())
		assert.Equal(t, want, string(out))
	}
}

func TestGateRefusesOtherArchitectures(t *testing.T) {
	_, err := layers.Gate(t.Context(), "s390x")
	assert.ErrorIs(t, err, layers.ErrArchitecture)
}

// Only the gate's own build flags let the shim see the signal settings that it was started with.
func TestTheGatesShimHandsGitTheCallersSignalSettings(t *testing.T) {
	testenv.Need(t, "git")
	dir := t.TempDir()
	require.NoError(t, layers.ExtractGate(ownGate(t), dir))
	seenBy := func(git string, settings ...string) []string {
		command := exec.Command("env", append(settings, git, "hash-object", "--stdin")...)
		command.Dir = dir
		stdin := must(command.StdinPipe())
		require.NoError(t, command.Start())
		defer func() { require.NoError(t, errors.Join(stdin.Close(), command.Wait())) }()
		// A write that is larger than the pipe returns only once git is reading.
		must(stdin.Write(make([]byte, 4<<20)))
		status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", command.Process.Pid)))
		return regexp.MustCompile(`Sig(Blk|Ign):.*`).FindAllString(string(status), -1)
	}
	for _, settings := range [][]string{nil, {"--ignore-signal=QUIT,TERM,USR1,URG", "--block-signal=INT,CHLD,USR2"}} {
		want := seenBy("/usr/bin/git", settings...)
		require.Len(t, want, 2)
		assert.Equal(t, want, seenBy(dir+gate.Shim, settings...))
	}
}
