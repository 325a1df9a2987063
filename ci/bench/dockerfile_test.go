package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/client"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/images/store"
)

// BenchmarkDockerfile compares imgtool build, with the gate and its static verification, with
// buildctl alone. Both build testdata/team on one daemon, from Debian in a registry, to an OCI
// layout.
func BenchmarkDockerfile(b *testing.B) {
	testenv.NeedRoot(b)
	testenv.Need(b, "mmdebstrap", "runc")
	built, base := b.TempDir(), testenv.Registry(b, "")+"/debian"
	buildRunner(b, b.TempDir(), "sandbox", "--out", built)()
	require.NoError(b, store.Save(b.Context(), base, []v1.Image{debianOf(b, filepath.Join(built, "sandbox"))}, store.Options{}))

	project, address, buildctl := b.TempDir(), testbuildkit.Start(b), testbuildkit.Buildctl(b)
	require.NoError(b, os.CopyFS(project, os.DirFS("testdata/team")))
	require.NoError(b, os.CopyFS(filepath.Join(project, "src"), os.DirFS("../../shim")))
	daemon, err := client.New(b.Context(), address)
	require.NoError(b, err)
	defer daemon.Close()

	var ours, theirs func()
	var ourTimes, theirTimes []time.Duration
	cold := func(build func()) time.Duration {
		require.NoError(b, daemon.Prune(b.Context(), nil, client.PruneAll))
		return timed(build)
	}
	for range 3 {
		ours = buildRunner(b, b.TempDir(), project, "--build-arg", "BASE="+base, "--out", b.TempDir(), "--buildkit", address)
		theirOut := b.TempDir()
		theirs = func() {
			out, err := exec.Command(buildctl, "--addr", address, "build", "--frontend", "dockerfile.v0", "--opt", "build-arg:BASE="+base,
				"--local", "context="+project, "--local", "dockerfile="+project, "--output", "type=oci,tar=false,dest="+theirOut).CombinedOutput()
			require.NoError(b, err, "%s", out)
		}
		theirTimes, ourTimes = append(theirTimes, cold(theirs)), append(ourTimes, cold(ours))
	}
	holdTimes(b, "cold/buildctl", 1.1, median(ourTimes), median(theirTimes))
	compare(b, "rebuild/buildctl", 1.1, ours, theirs)

	edited := func(build func()) func() {
		return func() {
			require.NoError(b, os.WriteFile(filepath.Join(project, "src", "edited"), fmt.Append(nil, time.Now()), 0o644))
			build()
		}
	}
	compare(b, "edit/buildctl", 1.1, edited(ours), edited(theirs))
}
