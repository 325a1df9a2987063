package layers

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/gate"
)

func setForTest[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}

// smallCheckout returns a module with the gate's programs, after the given changes to it.
func smallCheckout(t *testing.T, changes map[string]string) string {
	files := map[string]string{
		"go.mod":         smallGoMod,
		"lib/go.mod":     "module example.com/lib\n",
		"lib/lib.go":     "package lib\n",
		"any/used.go":    "package used\nimport (_ `embed`; _ `example.com/lib`)\n//go:embed data\nvar s string\n",
		"any/data":       "",
		"shim/unused.go": "package unused\n",
	}
	for _, program := range gatePrograms {
		files[program.source+"/main.go"] = "package main\nimport _ `example.com/m/any`\n"
	}
	maps.Copy(files, changes)
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

const smallGoMod = `module example.com/m
go 1.26
require example.com/lib v1.0.0
replace example.com/lib => ./lib
`

func TestTheCacheKeyFollowsTheGatesDependenciesAlone(t *testing.T) {
	key := func(changes map[string]string) string {
		sum, err := hashInputs(t.Context(), smallCheckout(t, changes), "arm64")
		require.NoError(t, err)
		return sum
	}
	unchanged := key(nil)
	for _, change := range [][2]string{
		{"any/more.go", "package used\n"},
		{"any/data", "changed"},
		{"any/code_arm64.s", "\n"},
		{"any/tagged.go", "//go:build keepsignals\n\npackage used\n"},
		{"lib/lib.go", "package lib // changed\n"},
		{"go.mod", strings.Replace(smallGoMod, "v1.0.0", "v1.0.1", 1)},
		{"go.mod", smallGoMod + "godebug panicnil=1\n"},
	} {
		assert.NotEqual(t, unchanged, key(map[string]string{change[0]: change[1]}), change)
	}
	assert.Equal(t, unchanged, key(map[string]string{
		"shim/unused.go":     "package unused // changed\n",
		"any/used_test.go":   "package used\n",
		"any/used_darwin.go": "package used\n",
		"any/code_amd64.s":   "\n",
		"any/notes.md":       "changed",
		"go.mod":             smallGoMod + "// changed\n",
	}))
	setForTest(t, &profileScript, []byte("changed"))
	assert.NotEqual(t, unchanged, key(nil), "the profile script")
}

// A runtime with renamed variables would have the standard library compiled again. Asking this
// runtime for a variable that it lacks, or for another type, takes the same path.
func TestTheGateBuildsOnARuntimeWithoutTheSignalVariables(t *testing.T) {
	testenv.Slow(t, "builds another gate")
	has := func(variables map[string]string) bool {
		setForTest(t, &signalVariables, variables)
		found, err := runtimeHasSignalVariables(t.Context(), testenv.Checkout(), runtime.GOARCH)
		require.NoError(t, err)
		return found
	}
	assert.False(t, has(map[string]string{"runtime.initSigmask": "[1]uint64"}), "another type")
	assert.False(t, has(map[string]string{"runtime.main": "[2]uint32"}), "a function")
	assert.False(t, has(map[string]string{"runtime.fwdSig": "[65]uintptr", "runtime.gone": "[2]uint32"}))

	testenv.Need(t, "git")
	testenv.EmptyCache(t)
	layer, err := BuildGate(t.Context(), testenv.Checkout(), runtime.GOARCH)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, ExtractGate(layer, dir))
	shim, err := os.ReadFile(dir + gate.Shim)
	require.NoError(t, err)
	assert.False(t, strings.Contains(string(shim), "signals_linux.go"), "the shim reads the variables")

	out, err := exec.CommandContext(t.Context(), dir+gate.Shim, "version").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "git version")
	push := exec.CommandContext(t.Context(), dir+gate.Shim, "push", "origin", "HEAD:refs/heads/main")
	push.Dir = dir
	out, _ = push.CombinedOutput()
	assert.Equal(t, gate.ExitDenied, push.ProcessState.ExitCode(), "%s", out)
}
