package main_test

import (
	"encoding/json"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/verify"
)

// signatureChecks returns the result of --signed-by for each platform of an image.
func signatureChecks(t *testing.T, image, key string) (results []verify.Result) {
	t.Helper()
	result := captureProgram(t, testenv.Imgtool(t), "verify", "--static", "--format", "json", "--signed-by", key, image)
	var report verify.Report
	require.NoError(t, json.Unmarshal([]byte(result.stdout), &report), result.stderr)
	for _, found := range report.Images {
		require.Equal(t, "signature", found.Checks[0].Name)
		results = append(results, found.Checks[0])
	}
	return results
}

func assertSignature(t *testing.T, want verify.Status, platforms int, image, key string) {
	t.Helper()
	results := signatureChecks(t, image, key)
	assert.Len(t, results, platforms, image)
	for _, result := range results {
		assert.Equal(t, want, result.Status, "%s: %s", image, result.Reason)
	}
}

// TestCosign has each of the two programs check what the other has signed.
func TestCosign(t *testing.T) {
	program := testenv.Conda(t, "cosign")
	testenv.Need(t, "docker-registry")
	testenv.Imgtool(t)
	testenv.Offline(t, func() {
		one, two := []v1.Image{stubImage(t, "amd64")}, []v1.Image{stubImage(t, "amd64", "A=1"), stubImage(t, "arm64")}
		t.Chdir(t.TempDir())
		t.Setenv("COSIGN_PASSWORD", "a password")
		cosign := func(line string) outcome {
			cmd := exec.CommandContext(t.Context(), program, strings.Fields(line)...)
			return capture(withEnv(cmd, append(os.Environ(), "HOME="+t.TempDir())...))
		}
		must := func(line string) string {
			t.Helper()
			result := cosign(line)
			require.Zero(t, result.code, "cosign %s: %s", line, result.stderr)
			return result.stdout
		}
		save := func(image string, images []v1.Image) string {
			require.NoError(t, store.Save(t.Context(), image, images, store.Options{}))
			return image
		}
		const check, noLog = "verify --insecure-ignore-tlog --key ", " --use-signing-config=false --tlog-upload=false "
		// Each signs with the key that the other has made.
		must("generate-key-pair --output-key-prefix theirs")
		imgtoolExits(t, 0, "keygen", "ours")

		withAPI := httptest.NewServer(registry.New(registry.WithReferrersSupport(true), registry.Logger(log.New(io.Discard, "", 0))))
		defer withAPI.Close()
		for host, images := range map[string][]v1.Image{withAPI.Listener.Addr().String(): one, testenv.Registry(t, "secret"): two} {
			image := save(host+"/by-imgtool:1", images)
			signed, _ := imgtoolExits(t, 0, "sign", image, "--key", "theirs.key")
			assert.Contains(t, must(check+"theirs.pub "+image), digestsIn(signed)[0])
			must(check + "theirs.pub " + host + "/by-imgtool@" + digestsIn(signed)[len(digestsIn(signed))-1])
			assert.NotZero(t, cosign(check+"ours.pub "+image).code)

			for name, format := range map[string]string{"bundle": "", "simple": "--new-bundle-format=false "} {
				image, dir := save(host+"/"+name+":1", images), t.TempDir()
				must("sign --key ours.key" + noLog + format + image)
				must("save --dir " + dir + " " + image)
				for _, place := range []string{image, dir} {
					assertSignature(t, verify.Pass, len(images), place, "ours.pub")
					assertSignature(t, verify.Fail, len(images), place, "theirs.pub")
				}
			}
		}

		// cosign load takes a layout's signatures to a registry.
		host := withAPI.Listener.Addr().String()
		imgtoolExits(t, 0, "sign", save("oci:layout", two), "--key", "ours.key")
		must("load --dir layout " + host + "/loaded:1")
		must(check + "ours.pub " + host + "/loaded:1")

		attested := save(host+"/attested:1", one)
		writeText(t, "claim.json", "{}")
		must("attest --key ours.key --type https://example.com/claim --predicate claim.json" + noLog + attested)
		result := signatureChecks(t, attested, "ours.pub")[0]
		assert.Equal(t, verify.Fail, result.Status)
		assert.Contains(t, result.Reason, `signed as "https://example.com/claim"`)
	})
}

func TestSigningRefusals(t *testing.T) {
	t.Parallel()
	dir, image := t.TempDir(), saveLayout(t, stubImage(t, runtime.GOARCH))
	key, public := filepath.Join(dir, "team.key"), filepath.Join(dir, "team.pub")
	imgtoolExits(t, 0, "keygen", filepath.Join(dir, "team"))
	for want, args := range map[string][]string{
		"name the private key":                 {"sign", image},
		"expected a private key":               {"sign", image, "--key", public},
		"expected a public key":                {"verify", image, "--signed-by", key},
		"--signed-by: the name of the key's":   {"verify", image, "--signed-by", ""},
		"the name of the key's file is empty":  {"run", image, "--signed-by", ""},
		"give one key":                         {"verify", image, "--signed-by", key, "--signed-by", public},
		"built on this machine":                {"run", "sandbox", "--signed-by", public},
		"docker-daemon can't hold a signature": {"sign", "docker-daemon:app", "--key", key},
	} {
		_, errs := imgtoolExits(t, 2, args...)
		assert.Contains(t, errs, want)
	}
	// Nothing of an unsigned image is launched, so this needs no engine.
	out, _ := imgtoolExits(t, 1, "verify", image, "--signed-by", public, "--engine", "none")
	assert.Regexp(t, `FAIL +signature +the image is not signed by this key: it has no signature\n.*\n.* fails: 1 fail\n$`, out)
}

// runSignedBy uses a copy of the image, whose verification the cache has under the same digest.
func runSignedBy(h *runHost) {
	mustSucceed(h.T, exec.Command("cp", "-a", h.image, h.dir+"/unsigned"))
	mustSucceed(h.T, exec.Command("cp", "-a", h.image, h.dir+"/image"))
	h.image = h.dir + "/image"
	h.says(0, "keygen", "team")
	h.says(0, "keygen", "other")
	h.bash("true")
	const unsigned = "not signed by this key"
	for _, flags := range [][]string{nil, {"--name", "a"}} {
		stdout, stderr := h.finish(h.script("echo ran", append(flags, "--signed-by", "team.pub")...), 1)
		require.Contains(h, stderr, unsigned)
		require.Empty(h, stdout)
	}
	h.says(0, "sign", "image", "--key", "team.key")
	h.bash("true", "--signed-by", "team.pub")
	h.bash("true", "--signed-by", "team.pub", "--name", "a")
	require.Contains(h, readText(h.T, h.home+"/imgtool/runs/a/run.json"), `"version": 2`)

	// The run keeps its key, through a change of the file and of the daemon.
	h.says(0, "daemon", "stop")
	require.NoError(h, os.Rename(h.dir+"/other.pub", h.dir+"/team.pub"))
	h.says(0, "start", "-a", "a")
	require.NoError(h, os.RemoveAll(h.image))
	require.NoError(h, os.Rename(h.dir+"/unsigned", h.image))
	h.says(0, "sign", "image", "--key", "other.key")
	require.Contains(h, h.says(1, "start", "-a", "a"), unsigned)
	require.Contains(h, h.says(2, "rm", "a"), "did not pass verification", "the search for unpushed work runs the image too")
}
