package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
)

func BenchmarkNamedRuns(b *testing.B) {
	const runs = 50
	imgtool, layout := testenv.Imgtool(b), b.TempDir()
	require.NoError(b, store.Save(b.Context(), layout, []v1.Image{testimage.Gated(b)}, store.Options{}))
	for _, engine := range []string{"runc", "podman", "docker"} {
		b.Run(engine, func(b *testing.B) {
			testenv.Engine(b, engine)
			home := b.TempDir()
			for _, variable := range []string{"XDG_CACHE_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"} {
				b.Setenv(variable, home+"/"+variable)
			}
			policy := filepath.Join(home, "policy.yaml")
			require.NoError(b, os.WriteFile(policy, []byte("services: [{url: 'https://api.example.com', credential: {env: BENCH_TOKEN}}]"), 0o600))
			b.Setenv("BENCH_TOKEN", "not a real token")
			defer launchProgram(b, imgtool, "daemon", "stop")()
			remove := []string{"rm", "--force"}
			defer func() { launchProgram(b, imgtool, remove...)() }()
			start := func(i int) {
				name := fmt.Sprint("run", i)
				launchProgram(b, imgtool, "run", layout, "--engine", engine, "--policy", policy, "--name", name, "-dt", "--", "sleep", "3600")()
				remove = append(remove, name)
			}

			start(0)
			compare(b, "exec", 2, launchProgram(b, imgtool, "exec", "run0", "true"),
				launchProgram(b, engine, "exec", onlyContainer(b, engine, home), "true"))
			for i := 1; i < runs; i++ {
				start(i)
			}
			time.Sleep(5 * time.Second)
			hold(b, "idle-run", "MB", 20, memoryOf(b, "XDG_STATE_HOME="+os.Getenv("XDG_STATE_HOME"))/runs)
		})
	}
}

// onlyContainer returns the ID of the one container of a private engine, or of a cache below home.
func onlyContainer(b *testing.B, engine, home string) string {
	list := exec.Command(engine, "ps", "--quiet")
	if engine == "runc" {
		list = exec.Command(engine, "list")
	}
	out, err := list.Output()
	require.NoError(b, err)
	for line := range strings.Lines(string(out)) {
		if engine != "runc" || strings.Contains(line, home) {
			return strings.Fields(line)[0]
		}
	}
	b.Fatalf("no container in %q", out)
	return ""
}

// memoryOf returns the megabytes of the processes that have inherited a variable. A page that several share
// counts once.
func memoryOf(b *testing.B, variable string) (total float64) {
	processes, err := filepath.Glob("/proc/[0-9]*")
	require.NoError(b, err)
	for _, process := range processes {
		environ, _ := os.ReadFile(process + "/environ")
		if !bytes.Contains(environ, []byte(variable+"\x00")) {
			continue
		}
		rollup, _ := os.ReadFile(process + "/smaps_rollup")
		_, pss, _ := strings.Cut(string(rollup), "\nPss:")
		var kibibytes float64
		_, _ = fmt.Sscan(pss, &kibibytes) // the process may have ended
		total += kibibytes * 1024 / 1e6
	}
	require.Positive(b, total)
	return total
}
