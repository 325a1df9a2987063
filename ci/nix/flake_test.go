// Package nix holds the flake's Nix files, and tests them with real Nix against a fake nixpkgs.
package nix

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testnix"
)

// fixture is a copy of the flake, the fake nixpkgs, and a private store.
type fixture struct{ root, flake, nixpkgs string }

func newFixture(t *testing.T) fixture {
	f := fixture{testnix.Store(t), t.TempDir(), filepath.Join(t.TempDir(), "nixpkgs")}
	require.NoError(t, os.CopyFS(f.nixpkgs, os.DirFS("testdata/nixpkgs")))
	require.NoError(t, os.Mkdir(f.host(), 0o755))
	require.NoError(t, os.CopyFS(filepath.Join(f.flake, "ci/nix"), os.DirFS(".")))
	testnix.Copy(t, filepath.Join(testenv.Checkout(), "flake.nix"), f.flake)
	return f
}

// host is the folder from which the fake nixpkgs takes its programs.
func (f fixture) host() string { return filepath.Join(f.nixpkgs, "host") }

// overrideNixpkgs returns the flags that replace a flake's input with the fake nixpkgs.
func (f fixture) overrideNixpkgs(input string) []string {
	return []string{"--override-input", input, "path:" + f.nixpkgs, "--no-write-lock-file"}
}

func (f fixture) eval(t *testing.T, into any, args ...string) {
	t.Helper()
	out := testnix.Run(t, f.flake, append(append([]string{"eval", "--json"}, f.overrideNixpkgs("nixpkgs")...), args...)...)
	require.NoError(t, json.Unmarshal([]byte(out), into))
}

func run(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", argv, out)
	return strings.TrimSpace(string(out))
}

func TestEveryOutputEvaluatesForBothSystems(t *testing.T) {
	f := newFixture(t)
	for _, system := range []string{"x86_64-linux", "aarch64-linux"} {
		for output, names := range map[string][]string{
			"packages": {"default", "gate", "imgtool"}, "checks": {"gate", "harden", "imgtool"}, "devShells": {"default"},
		} {
			var systems map[string]string
			f.eval(t, &systems, ".#"+output+"."+system, "--apply", "builtins.mapAttrs (_: d: builtins.seq d.drvPath d.system)")
			assert.Len(t, systems, len(names))
			for _, name := range names {
				assert.Equal(t, system, systems[name], "%s.%s.%s", output, system, name)
			}
		}
		var app struct{ Type, Program string }
		f.eval(t, &app, ".#apps."+system+".default")
		assert.Equal(t, "app", app.Type)
		assert.Regexp(t, `^/nix/store/.*/bin/imgtool$`, app.Program)
	}
}

func TestTheShellListsEveryPackageOfSetup(t *testing.T) {
	var tools []string
	newFixture(t).eval(t, &tools, ".#devShells.x86_64-linux.default.tools", "--apply", "builtins.attrNames")
	setup, err := os.ReadFile("../setup")
	require.NoError(t, err)
	lists := regexp.MustCompile(`\w=\(([^)]*)\)`).FindAllString(string(setup), -1)
	wanted := regexp.MustCompile(`[(\s]([a-z][\w.+-]*)=[\w/]`).FindAllStringSubmatch(strings.Join(lists, "\n"), -1)
	require.NotEmpty(t, wanted)
	for _, match := range wanted {
		assert.Contains(t, tools, match[1], "ci/setup installs it, so add it to ci/nix/shell.nix")
	}
}

func TestTheVendorHashIsFresh(t *testing.T) {
	testnix.Store(t)
	run(t, ".", nil, "./vendor-hash", "--check")

	var used string
	newFixture(t).eval(t, &used, ".#imgtool.vendorHash")
	recorded, err := os.ReadFile("vendor-hash.txt")
	require.NoError(t, err)
	assert.Equal(t, string(recorded), used+"\n")
}

// hooks replace the two shell functions of nixpkgs that the package calls.
const hooks = `
makeWrapper() { printf '#!/bin/sh\nexec %s "$@"\n' "$1" >"$2"; chmod +x "$2"; }
installShellCompletion() { mkdir -p "$out/share"; cp "$@" "$out/share"; }
`

// This takes buildGoModule's steps with this machine's Go, outside Nix: a vendor folder, no proxy
// and no module cache.
func TestThePackageBuildsOfflineFromItsVendorFolder(t *testing.T) {
	var arguments struct {
		PostInstall          string
		SubPackages, Ldflags []string
	}
	newFixture(t).eval(t, &arguments, ".#imgtool.arguments", "--apply", "a: { inherit (a) postInstall subPackages ldflags; }")
	source, out := testenv.CopyCheckout(t), t.TempDir()
	require.NoError(t, os.RemoveAll(source+"/.git")) // a flake's source has none
	run(t, source, nil, "go", "mod", "vendor")

	goCache, goRoot := run(t, source, nil, "go", "env", "GOCACHE"), run(t, source, nil, "go", "env", "GOROOT")
	env := []string{
		"out=" + out, "TMPDIR=" + t.TempDir(), "HOME=/nonexistent", "PATH=" + goRoot + "/bin:" + os.Getenv("PATH"),
		"GOCACHE=" + goCache, "GOMODCACHE=" + t.TempDir(), "GOPROXY=off", "GOTOOLCHAIN=local", "GOFLAGS=-mod=vendor -trimpath", "CGO_ENABLED=0",
	}
	install := fmt.Sprintf("GOBIN=$out/bin go install -ldflags '%s' ./%s\n", strings.Join(arguments.Ldflags, " "), arguments.SubPackages[0])
	run(t, source, env, "bash", "-euc", hooks+install+arguments.PostInstall)

	require.NoError(t, os.RemoveAll(source))
	assert.FileExists(t, out+"/libexec/imgtool/imgtool-gate-linux-amd64.tar.gz")
	assert.FileExists(t, out+"/libexec/imgtool/imgtool-gate-linux-arm64.tar.gz")
	assert.FileExists(t, out+"/share/imgtool.zsh")
	gate := filepath.Join(t.TempDir(), runtime.GOARCH)
	run(t, out, []string{"PATH=/nonexistent"}, out+"/bin/imgtool", "layer", "--extract", gate)
	run(t, out, nil, gate+"/opt/deny-gate/bin/git", "--deny-gate-selftest")
}
