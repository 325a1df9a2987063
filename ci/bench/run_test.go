package bench

import (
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
}
