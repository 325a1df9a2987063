package bench

import (
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
)

// BenchmarkFirstRun holds the first run of sandbox, with its verification, against tar, and the
// first run of sandbox with one more small layer against that.
func BenchmarkFirstRun(b *testing.B) {
	testenv.NeedRoot(b)
	testenv.Need(b, "mmdebstrap", "runc", "tar", "gzip")
	imgtool, out := testenv.Imgtool(b), b.TempDir()
	launchProgram(b, imgtool, "build", "--out", out)()
	sandbox := filepath.Join(out, "sandbox")
	image := layoutImage(b, sandbox)
	manifest, err := image.Manifest()
	require.NoError(b, err)
	untar := []string{"-c", `for blob; do tar -x -C "$0" -f "$blob" || exit; done`, "FOLDER"}
	for _, layer := range manifest.Layers {
		untar = append(untar, filepath.Join(sandbox, "blobs", "sha256", layer.Digest.Hex))
	}
	// imgtool flushes the disk, so it would pay for what the step before it wrote.
	timedAlone := func(program string, args ...string) time.Duration {
		syscall.Sync()
		return timed(launchProgram(b, program, args...))
	}
	var tarTimes, first, changed []time.Duration
	for i := range 5 {
		b.Setenv("XDG_CACHE_HOME", b.TempDir())
		similar, more := b.TempDir(), testimage.WithLayer(b, image, "f note "+strconv.Itoa(i))
		require.NoError(b, store.Save(b.Context(), similar, []v1.Image{more}, store.Options{}))
		untar[2] = b.TempDir()
		tarTimes = append(tarTimes, timedAlone("sh", untar...))
		first = append(first, timedAlone(imgtool, "run", sandbox, "--engine", "runc", "--", "true"))
		changed = append(changed, timedAlone(imgtool, "run", similar, "--engine", "runc", "--", "true"))
	}
	holdTimes(b, "first-run/tar", 2, median(first), median(tarTimes))
	holdTimes(b, "new-top-layer/first-run", 0.3, median(changed), median(first))
}
