//go:build linux

package main_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/verify"
)

func TestBuildSigned(t *testing.T) {
	cosign := testenv.Conda(t, "cosign")
	testenv.Need(t, "docker-registry", "runc")
	imgtool := testenv.Imgtool(t)
	testbuildkit.Program(t)
	testenv.Offline(t, func() {
		buildKit := testbuildkit.Start(t)
		f := &buildFixture{bin: filepath.Dir(imgtool), cache: t.TempDir(), tmp: publicTempDir(t), registry: testenv.Registry(t, ""), reader: &tree.Reader{}}
		f.base = f.registry + "/base:1"
		base := stubImage(t, runtime.GOARCH)
		require.NoError(t, store.Save(t.Context(), f.base, []v1.Image{base}, store.Options{}))
		dockerfile := "FROM " + f.base + "\nCOPY . /app\n"
		dir := tempDirWith(t, "agent.Dockerfile", dockerfile)
		assert.Contains(t, f.mustRun(t, dir, "keygen", "team").stderr, "COSIGN_PASSWORD is empty")
		build := func(args ...string) *exec.Cmd {
			return f.command(dir, append([]string{"build", "agent.Dockerfile", "--buildkit", buildKit, "--key", "team.key"}, args...)...)
		}

		mustSucceed(t, build("--out", dir+"/out"))
		assertSignature(t, verify.Pass, 1, dir+"/out/agent", dir+"/team.pub")
		assert.NoFileExists(t, dir+"/out/agent.spdx.json")
		copied := f.tree(t, f.image(t, dir+"/out/agent")).Names("/app")
		assert.Contains(t, copied, "team.pub")
		assert.NotContains(t, copied, "team.key")

		image := f.registry + "/agent:1"
		built := mustSucceed(t, build("--to", image, "--build-arg", "VERSION=3", "--build-arg", "NPM_TOKEN=made-up")).digests()[0]
		check := func(args ...string) []byte {
			cmd := exec.Command(cosign, append(args, "--key", dir+"/team.pub", "--insecure-ignore-tlog", image)...)
			return []byte(mustSucceed(t, withEnv(cmd, append(os.Environ(), "HOME="+t.TempDir())...)).stdout)
		}
		predicate := func(kind string, out any) {
			var envelope struct{ Payload []byte }
			require.NoError(t, json.Unmarshal(check("verify-attestation", "--type", kind), &envelope))
			require.NoError(t, json.Unmarshal(envelope.Payload, &struct{ Predicate any }{out}))
		}
		assert.Contains(t, string(check("verify")), "cosign/sign/v1")
		var sbom struct {
			Packages []struct{ VersionInfo string }
		}
		predicate("spdxjson", &sbom)
		assert.Equal(t, built, sbom.Packages[0].VersionInfo)

		var provenance struct {
			BuildDefinition struct {
				ExternalParameters   json.RawMessage
				ResolvedDependencies []struct{ Digest map[string]string }
			}
		}
		predicate("slsaprovenance1", &provenance)
		definition := provenance.BuildDefinition
		assert.JSONEq(t, `{"source": "agent.Dockerfile", "platforms": ["linux/`+runtime.GOARCH+`"], "buildArgs": ["NPM_TOKEN", "VERSION"]}`, string(definition.ExternalParameters))
		baseDigest, err := base.Digest()
		require.NoError(t, err)
		require.Len(t, definition.ResolvedDependencies, 2)
		assert.Equal(t, digest.FromString(dockerfile).Encoded(), definition.ResolvedDependencies[0].Digest["sha256"])
		assert.Equal(t, baseDigest.Hex, definition.ResolvedDependencies[1].Digest["sha256"])

		// A build would fail on this address.
		f.assertRefused(t, capture(build("--to", "docker-daemon:agent", "--buildkit", "unix://"+dir+"/none")), "can't hold a signature")
		f.assertRefused(t, capture(build("--key", "")), "--key")
	})
}
