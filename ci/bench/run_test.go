package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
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
	compare(b, "run", 4, run, launch("true"))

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
