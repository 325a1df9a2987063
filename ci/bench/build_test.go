package bench

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/plugins/content/local"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/moby/buildkit/client"
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	"github.com/tonistiigi/fsutil"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/images/store"
)

var builtIns = []string{"sandbox", "seat"}

// BenchmarkBuild compares imgtool build, its static verification included, with its own first run
// and with testdata/Dockerfile.
func BenchmarkBuild(b *testing.B) {
	logrus.SetOutput(io.Discard) // the content stores' remarks on the file system
	testenv.NeedRoot(b)
	testenv.Need(b, "mmdebstrap", "runc")
	cache, out := b.TempDir(), b.TempDir()
	private := buildRunner(b, cache, "--out", out)
	first := timed(private)
	holdTimes(b, "rebuild/first-build", 0.1, median([]time.Duration{timed(private), timed(private), timed(private)}), first)

	fixture := newDockerfileFixture(b, filepath.Join(out, "sandbox"))
	var ours, theirs func()
	var ourTimes, theirTimes []time.Duration
	var ourOut, theirOut string
	for range 3 {
		ourOut, theirOut = b.TempDir(), b.TempDir()
		ours = buildRunner(b, b.TempDir(), "--out", ourOut, "--base", "oci:"+fixture.base, "--buildkit", fixture.address)
		theirs = func() { fixture.build(b, theirOut, builtIns...) }
		fixture.pruneAllButBase(b)
		theirTimes = append(theirTimes, timed(theirs))
		fixture.pruneAllButBase(b)
		ourTimes = append(ourTimes, timed(ours))
	}
	holdTimes(b, "cold/dockerfile", 0.8, median(ourTimes), median(theirTimes))
	compare(b, "rebuild/dockerfile", 1.0, ours, theirs)
	for _, name := range builtIns {
		ourSize, theirSize := layoutSize(b, filepath.Join(ourOut, name)), layoutSize(b, filepath.Join(theirOut, name))
		b.Logf("%s: %.1f MB against %.1f MB", name, ourSize/1e6, theirSize/1e6)
		hold(b, name+"-size/dockerfile", "x", 1.05, ourSize/theirSize)
	}
}

func buildRunner(b *testing.B, cache string, args ...string) func() {
	b.Helper()
	imgtool, daemonDir := testenv.Imgtool(b), filepath.Dir(testbuildkit.Program(b))
	return func() {
		cmd := exec.Command(imgtool, append([]string{"build"}, args...)...)
		cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+cache, "BUILDKIT_HOST=", "PATH="+daemonDir+":"+os.Getenv("PATH"))
		out, err := cmd.CombinedOutput()
		require.NoError(b, err, "%s", out)
	}
}

func layoutImage(b *testing.B, dir string) v1.Image {
	b.Helper()
	source, err := store.Open(b.Context(), "oci:"+dir, store.Options{})
	require.NoError(b, err)
	b.Cleanup(func() { _ = source.Close() })
	return source.Images[0]
}

func layoutSize(b *testing.B, dir string) (size float64) {
	b.Helper()
	manifest, err := layoutImage(b, dir).Manifest()
	require.NoError(b, err)
	for _, layer := range manifest.Layers {
		size += float64(layer.Size)
	}
	return size
}

// dockerfileFixture builds the Dockerfile as favourably as BuildKit allows: both images at once,
// from a client that is running already, into OCI layouts that keep the blobs they have.
type dockerfileFixture struct {
	address, base, context string
	baseDigest             v1.Hash
	client                 *client.Client
}

// debianOf returns the first layer of an image that imgtool built, as an image.
func debianOf(b *testing.B, built string) v1.Image {
	b.Helper()
	layers, err := layoutImage(b, built).Layers()
	require.NoError(b, err)
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	require.NoError(b, err)
	base, err = mutate.AppendLayers(base, layers[0])
	require.NoError(b, err)
	return base
}

// newDockerfileFixture starts a BuildKit for the Dockerfile, whose base is that of a built image.
func newDockerfileFixture(b *testing.B, built string) *dockerfileFixture {
	b.Helper()
	fixture := &dockerfileFixture{address: testbuildkit.Start(b), base: b.TempDir(), context: b.TempDir()}
	base := debianOf(b, built)
	require.NoError(b, store.Save(b.Context(), "oci:"+fixture.base, []v1.Image{base}, store.Options{}))
	var err error
	fixture.baseDigest, err = base.Digest()
	require.NoError(b, err)

	require.NoError(b, exec.Command(testenv.Imgtool(b), "layer", "--extract", filepath.Join(fixture.context, "gate")).Run())
	require.NoError(b, exec.Command("cp", "testdata/Dockerfile", "../../images/toolgap.sh", fixture.context).Run())
	fixture.client, err = client.New(b.Context(), fixture.address)
	require.NoError(b, err)
	b.Cleanup(func() { _ = fixture.client.Close() })
	return fixture
}

func (f *dockerfileFixture) pruneAllButBase(b *testing.B) {
	b.Helper()
	require.NoError(b, f.client.Prune(b.Context(), nil, client.PruneAll))
	f.build(b, b.TempDir(), "fetched")
}

func (f *dockerfileFixture) build(b *testing.B, out string, targets ...string) {
	b.Helper()
	files, err := fsutil.NewFS(f.context)
	require.NoError(b, err)
	base, err := local.NewStore(f.base)
	require.NoError(b, err)
	var group errgroup.Group
	for _, target := range targets {
		group.Go(func() error {
			_, err := f.client.Solve(b.Context(), nil, client.SolveOpt{
				Frontend:      "dockerfile.v0",
				FrontendAttrs: map[string]string{"target": target, "context:base": "oci-layout:base@" + f.baseDigest.String()},
				LocalMounts:   map[string]fsutil.FS{"context": files, "dockerfile": files},
				OCIStores:     map[string]content.Store{"base": base},
				Exports: []client.ExportEntry{{
					Type: client.ExporterOCI, Attrs: map[string]string{"tar": "false"}, OutputDir: filepath.Join(out, target),
				}},
			}, nil)
			return err
		})
	}
	require.NoError(b, group.Wait())
}
