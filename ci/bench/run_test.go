package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
)

func BenchmarkRun(b *testing.B) {
	imgtool := testenv.Imgtool(b)
	layout, launch := unpackForRunc(b)
	files := b.TempDir()
	b.Setenv("XDG_CACHE_HOME", b.TempDir())
	b.Setenv("BENCH_TOKEN", "not a real token")
	policy := filepath.Join(files, "policy.yaml")
	require.NoError(b, os.WriteFile(policy, []byte(`
git: {lanes: [refs/heads/agent/*]}
repositories: [{url: "https://git.example.com/acme/app.git", credential: {env: BENCH_TOKEN}}]
`), 0o600))
	run := launchProgram(b, imgtool, "run", layout, "--engine", "runc", "--policy", policy, "--audit", filepath.Join(files, "audit.jsonl"), "--", "true")
	compare(b, "run", 3, run, launch("true"))

	listing := func(count int) func() {
		text := "repositories:\n"
		for i := range count {
			text += fmt.Sprintf("  - url: https://git.example.com/acme/service-%d.git\n    credential: {env: BENCH_TOKEN}\n", i)
		}
		name := filepath.Join(b.TempDir(), "policy.yaml")
		require.NoError(b, os.WriteFile(name, []byte(text), 0o600))
		return launchProgram(b, imgtool, "run", layout, "--engine", "runc", "--policy", name, "--", "true")
	}
	compare(b, "run-with-1000-repositories", 2, listing(1000), listing(1))
}

// BenchmarkEngineRun holds a warm run against the engine's own run of true in the same image, with
// no entrypoint.
func BenchmarkEngineRun(b *testing.B) {
	imgtool, archive := testenv.Imgtool(b), filepath.Join(b.TempDir(), "image.tar")
	const tag = "localhost/bench:latest"
	images, layout := []v1.Image{testimage.Gated(b)}, b.TempDir()
	require.NoError(b, store.Save(b.Context(), layout, images, store.Options{}))
	require.NoError(b, store.Save(b.Context(), "docker-archive:"+archive+":"+tag, images, store.Options{}))
	for _, name := range []string{"podman", "docker"} {
		b.Run(name, func(b *testing.B) {
			testenv.Engine(b, name)
			b.Setenv("XDG_CACHE_HOME", b.TempDir())
			launchProgram(b, name, "load", "--input", archive)()
			compare(b, "run", 2, launchProgram(b, imgtool, "run", layout, "--engine", name, "--", "true"),
				launchProgram(b, name, "run", "--rm", "--network=none", "--entrypoint=true", tag))
		})
	}
}
