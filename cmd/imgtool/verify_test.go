package main_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify"
)

// withChangedGate returns the plain image with this gate's files, each passed through change.
// One more file gives the layer another digest in any case.
func withChangedGate(t *testing.T, change func(path string, body []byte) []byte) v1.Image {
	t.Helper()
	dir := t.TempDir()
	imgtoolExits(t, 0, "layer", "--extract", dir)
	var files testimage.Files
	for _, file := range gate.Files() {
		body, err := os.ReadFile(dir + file.Path)
		require.NoError(t, err)
		files.File(file.Path, int64(file.Mode), change(file.Path, body))
	}
	files.File(gate.Dir+"/RELEASE", 0o644, []byte("another"))
	layer, err := layers.FromEntries(files.Entries)
	require.NoError(t, err)
	image, err := layers.Inject(testimage.Plain(t), layer, policy.Default())
	require.NoError(t, err)
	return image
}

func TestVerifyStatically(t *testing.T) {
	t.Parallel()
	good := saveLayout(t, testimage.Gated(t))
	out, _ := imgtoolExits(t, 0, "verify", "--static", "--strict", good)
	require.Regexp(t, `pass +gate-origin +the gate layer is this imgtool's own`, out)
	require.NotContains(t, out, "mask-")

	bad := saveLayout(t, testimage.WithLayer(t, testimage.Gated(t), "f opt/deny-gate/bin/.wh.git"))
	out, _ = imgtoolExits(t, 1, "verify", "--static", "--format", "json", good, bad)
	var report verify.Report
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	require.Equal(t, []verify.Status{verify.Pass, verify.Fail}, []verify.Status{report.Images[0].Status, report.Images[1].Status})

	file := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(file, []byte("git:\n  protected: [refs/heads/release]\n"), 0o644))
	out, _ = imgtoolExits(t, 1, "verify", "--static", "--policy", file, good)
	require.Contains(t, out, "git.protected lacks refs/heads/release")
}

func TestVerifyFindsEachImagesOwnCorruptBlob(t *testing.T) {
	t.Parallel()
	image := testimage.Gated(t)
	manifest, err := image.Manifest()
	require.NoError(t, err)
	good := saveLayout(t, image)
	for _, blob := range []v1.Descriptor{manifest.Layers[2], manifest.Config} {
		for _, corrupt := range []func(string) error{os.Remove, func(name string) error { return os.WriteFile(name, make([]byte, blob.Size), 0o644) }} {
			bad := saveLayout(t, image)
			require.NoError(t, corrupt(filepath.Join(bad, "blobs", "sha256", blob.Digest.Hex)))
			out, _ := imgtoolExits(t, 1, "verify", "--static", good, bad)
			require.Regexp(t, `FAIL +digests`, out)
			require.Contains(t, out, blob.Digest.String())
			require.Equal(t, 1, strings.Count(out, "the image again"), "one remedy in\n%s", out)
		}
	}
}

func TestVerifyUsageAndBadInput(t *testing.T) {
	for want, args := range map[string][]string{
		"at least 1 arg":      {},
		"choose text, json":   {"--format", "yaml", "x"},
		"is not a digest":     {"--gate", "abc", "x"},
		"needs a file's name": {"--policy", "", "x"},
		"choose runc, podman": {"--engine", "lxc", saveLayout(t, testimage.Gated(t))},
		"opening":             {t.TempDir()},
	} {
		out, errs := imgtoolExits(t, 2, append([]string{"verify"}, args...)...)
		require.Empty(t, out)
		require.Contains(t, errs, want)
		require.Equal(t, 1, strings.Count(errs, "\n"), errs)
	}
}

func TestVerifyLaunches(t *testing.T) {
	t.Parallel()
	testenv.Engine(t, "runc")
	out, _ := imgtoolExits(t, 0, "verify", "--strict", "--engine", "runc", saveLayout(t, testimage.Gated(t)))
	require.Regexp(t, `pass +mask-shim-removed`, out)

	t.Run("another release's gate", func(t *testing.T) {
		image := withChangedGate(t, func(_ string, body []byte) []byte { return body })
		config, err := image.ConfigFile()
		require.NoError(t, err)
		dir, digest := saveLayout(t, image), config.Config.Labels[layers.LabelGate]
		out, _ := imgtoolExits(t, 0, "verify", dir)
		require.Regexp(t, `WARN +gate-origin`, out)
		out, _ = imgtoolExits(t, 2, "verify", "--static", dir)
		require.Contains(t, out, "--gate "+digest)
		imgtoolExits(t, 0, "verify", "--static", "--strict", "--gate", digest, dir)
	})

	t.Run("an entrypoint that skips its checks", func(t *testing.T) {
		out, _ := imgtoolExits(t, 1, "verify", saveLayout(t, withChangedGate(t, func(path string, body []byte) []byte {
			if path == gate.Entrypoint {
				return []byte("#!/bin/sh\nexec \"$@\"\n")
			}
			return body
		})))
		require.Regexp(t, `(?s)UNCHECKED +gate-origin.*FAIL +mask-shim-removed.*FAIL +mask-live-interface`, out)
		require.NotRegexp(t, `pass +mask-`, out)
	})
}

func TestVerifyWithNoEnginePointsToStatic(t *testing.T) {
	dir := saveLayout(t, testimage.Gated(t))
	testenv.Imgtool(t)
	t.Setenv("PATH", t.TempDir())
	out, _ := imgtoolExits(t, 2, "verify", "--engine", "podman", "--platform", "linux/"+runtime.GOARCH, dir)
	require.Regexp(t, `UNCHECKED +launches`, out)
	require.Contains(t, out, "--static")
}
