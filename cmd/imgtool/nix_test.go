package main_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testnix"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/shim/gate"
)

// nixFixture is a folder with a flake and the specs, and another folder in which imgtool runs.
type nixFixture struct {
	imgtool, flake, work string
	env                  []string
}

func newNixFixture(t *testing.T) *nixFixture {
	f := &nixFixture{imgtool: testenv.Imgtool(t), work: t.TempDir()}
	testnix.Store(t)
	f.flake = testnix.Packages(t)
	return f
}

// withEmptyCaches returns a copy with an empty imgtool cache and an empty BuildKit.
func (f *nixFixture) withEmptyCaches(t *testing.T) *nixFixture {
	fresh := *f
	fresh.env = []string{"XDG_CACHE_HOME=" + t.TempDir(), "BUILDKIT_HOST=" + testbuildkit.Start(t)}
	return &fresh
}

func (f *nixFixture) write(t *testing.T, name, text string) string {
	path := filepath.Join(f.flake, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (f *nixFixture) try(args ...string) (string, int) {
	cmd := exec.Command(f.imgtool, args...)
	cmd.Dir = f.work
	cmd.Env = append(cmd.Environ(), f.env...)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func (f *nixFixture) run(t *testing.T, args ...string) string {
	t.Helper()
	out, code := f.try(args...)
	require.Zero(t, code, out)
	return out
}

func (f *nixFixture) build(t *testing.T, spec string, args ...string) *v1.ConfigFile {
	t.Helper()
	f.run(t, append([]string{"build", spec}, args...)...)
	source, err := store.Open(t.Context(), filepath.Join(f.work, "out", strings.TrimSuffix(filepath.Base(spec), ".yaml")), store.Options{})
	require.NoError(t, err)
	defer source.Close()
	config, err := source.Images[0].ConfigFile()
	require.NoError(t, err)
	return config
}

func (f *nixFixture) verifyAndProve(t *testing.T, image string) {
	t.Helper()
	f.run(t, "verify", "--strict", "--engine", "runc", image)
	f.run(t, "prove", "--engine", "runc", image, "--receipts", t.TempDir(), "--box", "nix")
}

func (f *nixFixture) shell(t *testing.T, image, flags, script string) string {
	t.Helper()
	return f.run(t, "run", "--engine", "runc", image, "--", "bash", flags, script)
}

func (f *nixFixture) path(t *testing.T, name string) string {
	return testnix.Build(t, f.flake, ".#"+name)
}

// newLayers names the layers that after has and before lacks.
func newLayers(before, after *v1.ConfigFile) []string {
	var names []string
	for i, layer := range after.RootFS.DiffIDs {
		if !slices.Contains(before.RootFS.DiffIDs, layer) {
			names = append(names, strings.TrimPrefix(after.History[i].CreatedBy, "imgtool: "))
		}
	}
	return names
}

func TestNixClosureWithoutABase(t *testing.T) {
	f := newNixFixture(t).withEmptyCaches(t)
	busybox := f.path(t, "busybox")
	spec := f.write(t, "baseless.yaml", "base: scratch\nnix:\n- .#hello\n- .#greeter\n- .#linked\n- .#bash\n- "+busybox+"\n- .#cacert\n- .#oddities\n")
	first := f.build(t, spec, "--sbom")

	t.Run("it passes verification and the proofs", func(t *testing.T) { f.verifyAndProve(t, "out/baseless") })
	t.Run("bin folders follow the gate in the spec's order", func(t *testing.T) {
		want := gate.Bin
		for _, name := range []string{"hello", "greeter", "linked", "bash", "busybox"} {
			want += ":" + f.path(t, name) + "/bin"
		}
		assert.Contains(t, strings.Join(first.Config.Env, "\n"), "PATH="+want+":/usr/")
	})
	t.Run("a user can work in it", func(t *testing.T) {
		out := f.shell(t, "out/baseless", "-lec", `
			id; hello; cat /etc/deny-gate/policy.json $SSL_CERT_FILE
			touch ~/file /tmp/file; [ ! -e /etc/debian_version ]; [ ! -w /nix/store ]
			git init -q app; cd app; mkdir -p .git/hooks
			/usr/bin/env git -c user.name=A -c user.email=a@example.com -c alias.save='!git commit' save --allow-empty -m saved
			git push origin HEAD:main || echo "push: $?"`)
		for _, want := range []string{"uid=1000(agent)", "hello 1.0", f.path(t, "git") + "/bin/git", "public certificates", "] saved", "push: 86"} {
			assert.Contains(t, out, want)
		}
	})
	t.Run("the SPDX document lists the closure", func(t *testing.T) {
		var document struct {
			Packages []struct{ Name, VersionInfo, PackageFileName string }
		}
		data, err := os.ReadFile(filepath.Join(f.work, "out/baseless.spdx.json"))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(data, &document))
		assert.Contains(t, fmt.Sprint(document.Packages), "{hello 1.0 "+f.path(t, "hello")+"}")
		assert.Contains(t, fmt.Sprint(document.Packages), "{libraries 1 "+f.path(t, "libraries")+"}")
	})
	t.Run("empty caches give the same image", func(t *testing.T) {
		assert.Equal(t, first, f.withEmptyCaches(t).build(t, spec))
	})
	t.Run("an image that extends it shares its store layers, and its steps can use them", func(t *testing.T) {
		child := f.build(t, f.write(t, "child.yaml", "extends: baseless.yaml\nnix: [.#git, .#greeter]\nrun: [hello >/greeting]\n"))
		assert.Equal(t, []string{"run 1: hello >/greeting"}, newLayers(first, child))
		assert.Contains(t, f.shell(t, "out/child", "-c", "cat /greeting"), "greeter")
	})
	t.Run("a spec's certificates join the closure's", func(t *testing.T) {
		server := httptest.NewTLSServer(nil)
		server.Close()
		certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
		f.write(t, "company.pem", certificate)
		f.build(t, f.write(t, "trusting.yaml", "extends: baseless.yaml\nca_certificates: [company.pem]\n"))
		assert.Contains(t, f.shell(t, "out/trusting", "-c", "cat $NIX_SSL_CERT_FILE"), "public certificates\n\n"+certificate)
	})
	t.Run("a changed package rewrites its own layer", func(t *testing.T) {
		f.write(t, "version", "1.1")
		assert.Equal(t, []string{"nix hello-1.1"}, newLayers(first, f.build(t, spec)))
	})
}

func TestNixClosureOnDebian(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.Need(t, "mmdebstrap", "runc")
	// This uses the machine's own cache, to save a bootstrap and the steps of sandbox.
	f := newNixFixture(t)
	f.env = []string{"BUILDKIT_HOST=", "PATH=" + os.Getenv("PATH") + ":" + filepath.Dir(testbuildkit.Program(t))}
	f.build(t, f.write(t, "mixed.yaml", "extends: sandbox\nnix: [.#git, .#hello]\nrun: [hello >/greeting]\n"), "--sbom")
	f.verifyAndProve(t, "out/mixed")

	git := f.path(t, "git") + "/bin"
	for _, flags := range []string{"-c", "-lc"} {
		out := f.shell(t, "out/mixed", flags, "cat /greeting /etc/deny-gate/policy.json; echo PATH=$PATH")
		for _, want := range []string{"hello 1.0", git + "/git", "PATH=" + gate.Bin + ":" + git + ":"} {
			assert.Contains(t, out, want, flags)
		}
	}
	document, err := os.ReadFile(filepath.Join(f.work, "out/mixed.spdx.json"))
	require.NoError(t, err)
	assert.Contains(t, string(document), "pkg:nix/git@2?")
	assert.Contains(t, string(document), "pkg:deb/debian/git@")
}

func TestNixLock(t *testing.T) {
	f := newNixFixture(t).withEmptyCaches(t)
	const text = "base: scratch\nnix: [.#git, .#hello]\n"
	spec, hello := f.write(t, "pinned.yaml", text), f.path(t, "hello")
	f.run(t, "lock", spec)
	data, err := os.ReadFile(filepath.Join(f.flake, "pinned.lock.json"))
	require.NoError(t, err)
	lock := string(data)
	assert.Contains(t, lock, `"`+f.path(t, "libraries")+`": "sha256-`)
	first := f.build(t, spec)
	refused := func(want string) {
		t.Helper()
		out, code := f.try("build", "--locked", spec)
		assert.Equal(t, 2, code, out)
		assert.Regexp(t, want, out)
	}

	testnix.Run(t, f.flake, "store", "delete", hello)
	assert.Equal(t, first, f.build(t, spec, "--locked"), "the installables build the locked paths again")
	f.write(t, "version", "1.1")
	assert.Equal(t, first, f.build(t, spec, "--locked"), "the store has the locked paths")

	f.write(t, "pinned.lock.json", strings.Replace(lock, hello+`": "sha256-`, hello+`": "sha256-A`, 1))
	refused("don't have the locked contents, among them " + hello)
	f.write(t, "pinned.lock.json", strings.Replace(lock, hello, ".#greeter", 1))
	refused(`".#greeter" is not a store path`)
	f.write(t, "pinned.lock.json", lock)

	f.write(t, "pinned.yaml", "base: scratch\nnix: [.#hello, .#git]\n")
	refused("is stale: nix was .* run imgtool lock")
	f.write(t, "pinned.yaml", text)
	testnix.Run(t, f.flake, "store", "delete", hello)
	refused("the lock is stale: .*" + hello + ".* run imgtool lock")
}

func TestNixBadInputGetsOneMessage(t *testing.T) {
	f := newNixFixture(t).withEmptyCaches(t)
	refused := func(t *testing.T, f *nixFixture, text, want string, args ...string) {
		out, code := f.try(append([]string{"build", "--progress", "quiet", f.write(t, "bad.yaml", text)}, args...)...)
		assert.Equal(t, 2, code)
		assert.Regexp(t, `^imgtool: \S+bad.yaml:`+want+`[^\n]*\n$`, out)
		assert.NoDirExists(t, filepath.Join(f.work, "out/bad"))
	}
	const baseless = "base: scratch\nnix:\n- .#git\n"
	for name, c := range map[string][2]string{
		"a missing attribute":  {baseless + "- .#helo\n", `4: nix.1: ".#helo" does not evaluate. Nix says: .*does not provide attribute.*Did you mean.*try it with nix build`},
		"a throw":              {baseless + "- .#throwing\n", `4: nix.1: .*Nix says: this package was withdrawn; write`},
		"a bare name":          {baseless + "- ripgrep\n", `4: nix.1: .*cannot find flake.*such as nixpkgs#git`},
		"a failing build":      {baseless + "- .#failing\n", `\d: nix: .*could not be built.*the compiler is on strike.*mend`},
		"a missing store path": {baseless + "- /nix/store/" + strings.Repeat("0", 32) + "-x\n", `4: nix.1: Nix says: .*nix copy`},
		"an option":            {baseless + "- --impure\n", `4: nix.1: "--impure" is not an installable`},
		"no git":               {"base: scratch\nnix: [.#hello]\n", `2: nix: the closure has no git.*add nixpkgs#git`},
		"no bash for a step":   {baseless + "run: [date]\n", `\d: nix: the run steps of bad need bash`},
		"nothing":              {"base: scratch\n", `1: base: scratch holds only what nix lists`},
		"Debian packages":      {baseless + "packages: [jq]\n", `4: packages: .*has no Debian`},
		"the seat's packages":  {baseless + "extends: seat\n", `4: extends: seat asks for Debian packages`},
	} {
		t.Run(name, func(t *testing.T) { refused(t, f, c[0], c[1]) })
	}
	t.Run("a store path of another architecture", func(t *testing.T) {
		other := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
		spec := f.write(t, "foreign.yaml", "base: scratch\nnix: ["+f.path(t, "git")+"]\n")
		out, code := f.try("lock", spec, "--platform", other)
		assert.Equal(t, 2, code)
		assert.Contains(t, out, "has programs for "+runtime.GOARCH+" and the image is for "+other)
	})
	t.Run("no Nix", func(t *testing.T) {
		without := *f
		without.env = append(slices.Clone(f.env), "PATH="+t.TempDir())
		refused(t, &without, baseless, `\d: nix: this needs Nix, and there is no nix on PATH; install`)
	})
}
