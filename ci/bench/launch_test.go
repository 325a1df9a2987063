package bench

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

func BenchmarkLaunch(b *testing.B) {
	_, launch := unpackForRunc(b)
	compare(b, "launch", 1.5, launch(gate.Entrypoint, "true"), launch("true"))
}

func BenchmarkFileRules(b *testing.B) {
	rules := policy.Default()
	rules.Files.Writable = []string{"/sandbox/workspaces", "/tmp", "/home/agent"}
	_, with := unpackImage(b, testimage.WithPolicy(b, rules))
	_, without := unpackForRunc(b)
	compare(b, "file-rules", 1.05, with(gate.Entrypoint, "true"), without(gate.Entrypoint, "true"))
}

func unpackForRunc(b *testing.B) (layout string, launch func(args ...string) func()) {
	return unpackImage(b, testimage.Gated(b))
}

// unpackImage saves an image and unpacks it with umoci. The launches that it gives are runc
// and nothing else: no overlay, no seccomp profile and none of imgtool's engine.
func unpackImage(b *testing.B, image v1.Image) (layout string, launch func(args ...string) func()) {
	testenv.NeedRoot(b)
	testenv.Need(b, "runc", "umoci")
	layout, unpacked := filepath.Join(b.TempDir(), "image"), filepath.Join(b.TempDir(), "bundle")
	require.NoError(b, store.Save(b.Context(), "oci:"+layout, []v1.Image{image}, store.Options{}))
	launchProgram(b, "umoci", "unpack", "--image", layout+":latest", unpacked)()
	config, err := os.ReadFile(filepath.Join(unpacked, "config.json"))
	require.NoError(b, err)
	var spec specs.Spec
	require.NoError(b, json.Unmarshal(config, &spec))
	spec.Root.Path, spec.Process.Terminal = filepath.Join(unpacked, "rootfs"), false

	return layout, func(args ...string) func() {
		spec.Process.Args = args
		config, err := json.Marshal(spec)
		require.NoError(b, err)
		bundle := b.TempDir()
		require.NoError(b, os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o600))
		return launchProgram(b, "runc", "--root", b.TempDir(), "run", "--bundle", bundle, "bench-"+rand.Text())
	}
}

func launchProgram(b *testing.B, program string, args ...string) func() {
	return func() {
		out, err := exec.Command(program, args...).CombinedOutput()
		require.NoError(b, err, "%s", out)
	}
}
