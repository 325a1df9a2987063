package bench

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/pgzip"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers"
)

// BenchmarkVerify holds verify --static against unpacking and hashing the same layers with the
// usual tools, and against itself on ten times as many bytes and files.
func BenchmarkVerify(b *testing.B) {
	testenv.Need(b, "mmdebstrap", "runc", "gzip", "sha256sum", "time")
	imgtool, out := testenv.Imgtool(b), b.TempDir()
	launchProgram(b, imgtool, "build", "--out", out)()
	sandbox, seat := filepath.Join(out, "sandbox"), filepath.Join(out, "seat")

	once := launchProgram(b, imgtool, "verify", "--static", sandbox)
	compare(b, "static/gunzip-sha256sum", 0.8, once, gunzipAndHash(b, sandbox))
	// Go then hashes as on an x86 processor without SHA extensions.
	withoutSHA := launchProgram(b, "env", "GODEBUG=cpu.sha=off", imgtool, "verify", "--static", sandbox)
	compare(b, "static-without-sha/gunzip-sha256sum", 0.7, withoutSHA, gunzipAndHash(b, sandbox))
	compare(b, "two-images/gunzip-sha256sum", 0.8, launchProgram(b, imgtool, "verify", "--static", sandbox, seat), gunzipAndHash(b, sandbox, seat))

	// A child of this process would report this process's peak as its own, so a small one starts
	// it.
	peak := filepath.Join(b.TempDir(), "peak")
	tenfold := launchProgram(b, "time", "-f", "%M", "-o", peak, imgtool, "verify", "--static", tenTimes(b, sandbox))
	var small, large []time.Duration
	megabytes := 0.0
	for range 3 {
		small, large = append(small, timed(once)), append(large, timed(tenfold))
		text, err := os.ReadFile(peak)
		require.NoError(b, err)
		kibibytes, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
		require.NoError(b, err)
		megabytes = max(megabytes, kibibytes*1024/1e6)
	}
	hold(b, "tenfold-memory", "MB", 100, megabytes)
	holdTimes(b, "tenfold/once", 12, median(large), median(small))
}

// gunzipAndHash takes a layer that the images share once.
func gunzipAndHash(b *testing.B, layouts ...string) func() {
	args, seen := []string{"-c", `set -o pipefail; for blob; do gzip -dc "$blob" | sha256sum || exit; done`, "bash"}, map[v1.Hash]bool{}
	for _, dir := range layouts {
		manifest, err := layoutImage(b, dir).Manifest()
		require.NoError(b, err)
		for _, layer := range manifest.Layers {
			if !seen[layer.Digest] {
				seen[layer.Digest] = true
				args = append(args, filepath.Join(dir, "blobs", "sha256", layer.Digest.Hex))
			}
		}
	}
	return launchProgram(b, "bash", args...)
}

// tenTimes returns a layout of the image and nine more layers, each with all its files in a folder.
func tenTimes(b *testing.B, dir string) string {
	image := layoutImage(b, dir)
	own, err := image.Layers()
	require.NoError(b, err)
	for i := range 9 {
		file, err := os.Create(filepath.Join(b.TempDir(), "layer.tar.gz"))
		require.NoError(b, err)
		zipped := pgzip.NewWriter(file)
		out := tar.NewWriter(zipped)
		folder := "copy-" + strconv.Itoa(i)
		require.NoError(b, out.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: folder, Mode: 0o755}))
		for _, layer := range own {
			copyBelow(b, out, layer, folder)
		}
		require.NoError(b, out.Close())
		require.NoError(b, zipped.Close())
		require.NoError(b, file.Close())
		layer, err := tarball.LayerFromFile(file.Name())
		require.NoError(b, err)
		image, err = layers.Append(image, layer, folder)
		require.NoError(b, err)
	}
	large := b.TempDir()
	require.NoError(b, store.Save(b.Context(), large, []v1.Image{image}, store.Options{}))
	return large
}

func copyBelow(b *testing.B, out *tar.Writer, layer v1.Layer, folder string) {
	stream, err := layer.Uncompressed()
	require.NoError(b, err)
	defer stream.Close()
	for in := tar.NewReader(stream); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		require.NoError(b, err)
		header.Name, header.Format = path.Join(folder, header.Name), tar.FormatPAX
		if header.Typeflag == tar.TypeLink {
			header.Linkname = path.Join(folder, header.Linkname)
		}
		require.NoError(b, out.WriteHeader(header))
		_, err = io.Copy(out, in)
		require.NoError(b, err)
	}
}
