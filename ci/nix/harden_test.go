package nix

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/ci/testnix"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// userFlake is what a user of lib.harden writes.
const userFlake = `{
  inputs.imgtool.url = "path:%s";
  outputs = { imgtool, ... }:
    let
      system = "%s";
      inherit (imgtool.inputs.nixpkgs.legacyPackages.${system}) dockerTools;
      inherit (imgtool.lib) harden;
      arguments = { name = "example.com:5000/team/agent"; tag = "7"; contents = [ ]; };
      image = dockerTools.buildLayeredImage arguments;
    in {
      packages.${system} = {
        plain = harden { inherit image; };
        inline = harden { image = dockerTools.streamLayeredImage arguments; tag = "gated"; user = 1234; policy.git.lanes = [ "refs/heads/bot/*" ]; };
        file = harden { inherit image; policy = ./policy.yaml; };
        mistaken = harden { inherit image; policy.git.lane = [ ]; };
        misspelt = harden { inherit image; polcy = ./policy.yaml; };
        nowhere = harden { image = ./policy.yaml; };
        elsewhere = harden { inherit image; system = "riscv64-linux"; };
      };
    };
}`

// dockerToolsImage is laid out as dockerTools does it: a read-only store, links in /bin, root as
// its user, and no /etc.
func (f fixture) dockerToolsImage(t *testing.T) v1.Image {
	packages, files := testnix.Packages(t), &testimage.Files{}
	files.Dir("/tmp", 0o1777, 0)
	files.Dir("/nix/store", 0o555, 0)
	for _, name := range []string{"git", "bash", "libraries"} {
		root := filepath.Join(f.root, testnix.Build(t, packages, ".#"+name))
		require.NoError(t, filepath.WalkDir(root, func(real string, entry fs.DirEntry, err error) error {
			path := strings.TrimPrefix(real, f.root)
			if err != nil || entry.IsDir() {
				files.Dir(path, 0o555, 0)
				return err
			}
			if name != "libraries" {
				files.Symlink("/bin/"+entry.Name(), path)
			}
			if target, err := os.Readlink(real); err == nil {
				files.Symlink(path, target)
				return nil
			}
			body, err := os.ReadFile(real)
			files.File(path, 0o555, body)
			return err
		}))
	}
	image, err := mutate.Config(testimage.FromEntries(t, files.Entries), v1.Config{Cmd: []string{"/bin/bash"}})
	require.NoError(t, err)
	return image
}

// addHostFiles gives the fake nixpkgs the programs and the image that its packages are made of.
func (f fixture) addHostFiles(t *testing.T) {
	imgtool := testenv.Imgtool(t)
	busybox, err := exec.LookPath("busybox")
	require.NoError(t, err)
	for _, file := range []string{imgtool, imgtool + "-gate-linux-" + runtime.GOARCH + ".tar.gz", busybox} {
		testnix.Copy(t, file, f.host())
	}
	require.NoError(t, os.Symlink("busybox", filepath.Join(f.host(), "sh")))
	archive := "docker-archive:" + filepath.Join(f.host(), "image.tar") + ":agent:1"
	require.NoError(t, store.Save(t.Context(), archive, []v1.Image{f.dockerToolsImage(t)}, store.Options{}))
}

func policyOf(t *testing.T, archive string) policy.Policy {
	image, err := tarball.ImageFromPath(archive, nil)
	require.NoError(t, err)
	files, err := new(tree.Reader).Read(t.Context(), image, "")
	require.NoError(t, err)
	text, err := files.Text(t.Context(), gate.PolicyFile)
	require.NoError(t, err)
	p, err := policy.Parse([]byte(text))
	require.NoError(t, err)
	return p
}

func TestInNixsSandbox(t *testing.T) {
	f, user := newFixture(t), t.TempDir()
	f.addHostFiles(t)
	require.NoError(t, os.WriteFile(filepath.Join(user, "flake.nix"), fmt.Appendf(nil, userFlake, f.flake, testnix.System), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(user, "policy.yaml"), []byte("git: {protected: [refs/heads/release]}\n"), 0o644))
	build := func(t *testing.T, name string) string {
		return testnix.Build(t, user, append(f.overrideNixpkgs("imgtool/nixpkgs"), ".#"+name)...)
	}

	t.Run("harden gives the same bytes twice", func(t *testing.T) {
		var sums [2][sha256.Size]byte
		for i := range sums {
			path := build(t, "plain")
			data, err := os.ReadFile(f.root + path)
			require.NoError(t, err)
			sums[i] = sha256.Sum256(data)
			testnix.Run(t, user, "store", "delete", path)
			require.NoFileExists(t, f.root+path)
		}
		assert.Equal(t, sums[0], sums[1])
	})
	t.Run("its image keeps its name and passes verify and prove", func(t *testing.T) {
		testenv.NeedRoot(t)
		testenv.Need(t, "runc")
		archive := f.root + build(t, "plain")
		assert.Contains(t, run(t, user, nil, "tar", "-xOf", archive, "manifest.json"), `"example.com:5000/team/agent:7"`)
		assert.Regexp(t, `^/nix/store/\w+-git-2/bin/git$`, policyOf(t, archive).Git.Real)
		env := []string{"XDG_CACHE_HOME=" + t.TempDir()}
		run(t, user, env, testenv.Imgtool(t), "verify", "--engine", "runc", archive)
		run(t, user, env, testenv.Imgtool(t), "prove", "--engine", "runc", archive, "--receipts", t.TempDir(), "--box", "nix")
	})
	t.Run("it takes a stream, a tag, a user and a policy in Nix", func(t *testing.T) {
		archive := f.root + build(t, "inline")
		assert.Contains(t, run(t, user, nil, "tar", "-xOf", archive, "manifest.json"), `/agent:gated"`)
		p := policyOf(t, archive)
		assert.Equal(t, []string{"refs/heads/bot/*"}, p.Git.Lanes)
		assert.Regexp(t, `^1234:`, p.Launch.User)
	})
	t.Run("it takes a policy file", func(t *testing.T) {
		assert.Contains(t, policyOf(t, f.root+build(t, "file")).Git.Protected, "refs/heads/release")
	})
	t.Run("a mistake fails the build and is named", func(t *testing.T) {
		for name, want := range map[string]string{"mistaken": `"lanes"`, "misspelt": "polcy", "nowhere": "say where", "elsewhere": "no imgtool for riscv64-linux"} {
			out, err := testnix.Try(t, user, append(append([]string{"build", "--no-link"}, f.overrideNixpkgs("imgtool/nixpkgs")...), ".#"+name)...)
			require.Error(t, err, name)
			assert.Contains(t, out, want)
		}
	})
	t.Run("nix flake check passes", func(t *testing.T) {
		testnix.Run(t, f.flake, append([]string{"flake", "check"}, f.overrideNixpkgs("nixpkgs")...)...)
	})
	t.Run("the gate package holds a working gate", func(t *testing.T) {
		path := testnix.Build(t, f.flake, append(f.overrideNixpkgs("nixpkgs"), ".#gate")...)
		run(t, user, nil, f.root+path+gate.Shim, "--deny-gate-selftest")
		assert.FileExists(t, f.root+path+gate.Entrypoint)
	})
}
