// Package compat holds imgtool to its earlier releases. It builds each from git history, and uses
// what that release makes with today's imgtool.
package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/internal/release"
)

// built is an earlier release, unpacked in source and installed with both its gates.
type built struct {
	release.Release
	source, imgtool string
}

// trimpath lets Go's build cache serve a package in every folder that has the same source, so the
// releases and this checkout share all that they have in common.
const trimpath = "GOFLAGS=-trimpath"

var builds = map[int]built{}

// eachRelease runs a test for every earlier release.
func eachRelease(t *testing.T, test func(*testing.T, built)) {
	testenv.Slow(t, "builds the earlier releases")
	testenv.Need(t, "git", "make", "tar")
	for _, r := range release.Earlier {
		t.Run(fmt.Sprint("release ", r.Number), func(t *testing.T) {
			if _, done := builds[r.Number]; !done {
				builds[r.Number] = build(t, r)
			}
			test(t, builds[r.Number])
		})
	}
}

func build(t *testing.T, r release.Release) built {
	if exec.Command("git", "-C", testenv.Checkout(), "cat-file", "-e", r.Commit).Run() != nil {
		testenv.Missing(t, "needs the commit %s; run git fetch --unshallow", r.Commit)
	}
	root := filepath.Join(testenv.Checkout(), "bin", fmt.Sprint("release-", r.Number))
	source := filepath.Join(root, "source")
	require.NoError(t, os.RemoveAll(root))
	require.NoError(t, os.MkdirAll(source, 0o755))
	archive := filepath.Join(t.TempDir(), "source.tar")
	shell{T: t, dir: testenv.Checkout()}.ok("git", "archive", "--output", archive, r.Commit)
	in := shell{T: t, dir: source, env: []string{"GOTOOLCHAIN=" + r.Go, trimpath}}
	in.ok("tar", "-xf", archive)
	in.ok("make", "install", "PREFIX="+root, "VERSION="+filepath.Base(root))
	return built{r, source, filepath.Join(root, "bin", "imgtool")}
}

// shell runs programs in one folder, with some more variables.
type shell struct {
	*testing.T
	dir string
	env []string
}

// exits runs a program and requires its exit code.
func (s shell) exits(code int, argv ...string) (stdout, stderr string) {
	s.Helper()
	var out, errs strings.Builder
	cmd := exec.CommandContext(s.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, &out, &errs
	cmd.Env = slices.Concat(cmd.Environ(), s.env)
	err := cmd.Run()
	require.Equal(s, code, cmd.ProcessState.ExitCode(), "%q: %v\n%s%s", argv, err, &out, &errs)
	return out.String(), errs.String()
}

// ok requires success, and returns the program's standard output without the space around it.
func (s shell) ok(argv ...string) string {
	s.Helper()
	stdout, _ := s.exits(0, argv...)
	return strings.TrimSpace(stdout)
}

func (s shell) write(name, format string, args ...any) {
	require.NoError(s, os.WriteFile(filepath.Join(s.dir, name), fmt.Appendf(nil, format, args...), 0o644))
}

func (s shell) read(name string) string {
	text, err := os.ReadFile(filepath.Join(s.dir, name))
	require.NoError(s, err)
	return string(text)
}
