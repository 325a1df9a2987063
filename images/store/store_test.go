package store

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/iotest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func randomImage(arch string) v1.Image {
	image := must(random.Image(4096, 2))
	config := must(image.ConfigFile())
	config.OS, config.Architecture = "linux", arch
	return must(mutate.ConfigFile(image, config))
}

func saveTo(t *testing.T, image string, images ...v1.Image) string {
	t.Helper()
	require.NoError(t, Save(t.Context(), image, images, Options{}))
	return image
}

func openAll(t *testing.T, image, platform string) []v1.Image {
	t.Helper()
	source, err := Open(t.Context(), image, Options{Platform: platform})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, source.Close()) })
	return source.Images
}

func openError(t *testing.T, image string) error {
	_, err := Open(t.Context(), image, Options{})
	return err
}

// assertSameContents compares images by their uncompressed layers, since some formats rewrite the
// manifest or the compression.
func assertSameContents(t *testing.T, want v1.Image, got []v1.Image) {
	t.Helper()
	require.Len(t, got, 1)
	ids := must(want.ConfigFile()).RootFS.DiffIDs
	require.Equal(t, ids, must(got[0].ConfigFile()).RootFS.DiffIDs)
	for i, layer := range must(got[0].Layers()) {
		diffID, _, err := v1.SHA256(must(layer.Uncompressed()))
		require.NoError(t, err)
		assert.Equal(t, ids[i], diffID)
		assert.NoError(t, copyChecked(io.Discard, must(layer.Compressed()), must(got[0].Manifest()).Layers[i]))
	}
}

func snapshot(dir string) map[string]string {
	state := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		body, _ := os.ReadFile(path)
		state[path] = string(body)
		return nil
	})
	return state
}

func TestEverySpellingRoundTrips(t *testing.T) {
	host, image := testenv.Registry(t, "secret"), randomImage("amd64")
	t.Chdir(t.TempDir())
	for _, spelling := range []string{
		"oci:a", "oci:b:v1", "oci-archive:c", "oci-archive:d:v1", "docker-archive:e", "docker-archive:f:example.com/app:v1",
		"out/bare", "./bare:v2", "bare.tar", "docker://" + host + "/app:v1", host + "/bare",
	} {
		t.Run(spelling, func(t *testing.T) {
			got := openAll(t, saveTo(t, spelling, image), "")
			assertSameContents(t, image, got)
			assert.Equal(t, must(image.ConfigName()), must(got[0].ConfigName()))
		})
	}
	assert.Contains(t, string(must(os.ReadFile("out/bare/index.json"))), `"org.opencontainers.image.ref.name":"latest"`)
	assert.Equal(t, must(image.Digest()), must(openAll(t, host+"/app@"+must(image.Digest()).String(), "")[0].Digest()))
}

func TestAnIndexRoundTripsAndGivesOnePlatform(t *testing.T) {
	host, amd64, arm64 := testenv.Registry(t, ""), randomImage("amd64"), randomImage("arm64")
	t.Chdir(t.TempDir())
	for _, spelling := range []string{"oci:a", "oci-archive:b", "docker://" + host + "/app"} {
		saveTo(t, spelling, amd64, arm64)
		assert.Len(t, openAll(t, spelling, ""), 2)
		assertSameContents(t, arm64, openAll(t, spelling, "linux/arm64/v8"))
		_, err := Open(t.Context(), spelling, Options{Platform: "linux/s390x"})
		assert.ErrorContains(t, err, `no linux/s390x image, only ["linux/amd64" "linux/arm64"]`)
	}
	_, err := Open(t.Context(), saveTo(t, "oci:one", amd64), Options{Platform: "linux/arm64"})
	assert.ErrorContains(t, err, "no linux/arm64 image")
	assert.ErrorContains(t, CheckDestination("docker-archive:c", 2), "choose it with --platform")
}

func TestOnlyANameWithAHostOrATagMeansARegistry(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("images.d/app", 0o755))
	for image, want := range map[string]transport{
		"out/sandbx": layout, "debian": layout, "images.d/new": layout, "images.d/app:v1": layout, "../x:v1": layout, "/x/y": layout,
		"saved.tar": anyArchive, "saved.tar.gz:v1": anyArchive,
		"debian:trixie": registry, "acme/app:v1": registry, "example.com/app": registry, "localhost/app": registry,
		"localhost:5000/app": registry, "docker:cli": registry, "docker://debian": registry,
	} {
		assert.Equal(t, want, must(parseLocation(image)).transport, image)
	}
	for _, image := range []string{"", "oci:", "https://example.com/app", "docker://Upper/Case", "docker-daemon:--help", "containers-storage:[vfs@/x]app", "dir:x", "ocl:/x", "docker-archiv:out/x.tar", "docker:/app"} {
		_, err := parseLocation(image)
		assert.Error(t, err, image)
	}
}

func TestSavingReplacesOneTagAndDropsItsBlobs(t *testing.T) {
	dir, kept, replaced, next := t.TempDir(), randomImage("amd64"), randomImage("amd64"), randomImage("amd64")
	saveTo(t, "oci:"+dir+":kept", kept)
	saveTo(t, "oci:"+dir+":also", kept)
	saveTo(t, dir, replaced)
	saveTo(t, dir, next)
	saveTo(t, "oci:"+dir+":also", next)

	assert.Len(t, must(os.ReadDir(dir+"/blobs/sha256")), 8)
	assertSameContents(t, kept, openAll(t, "oci:"+dir+":kept", ""))
	assertSameContents(t, next, openAll(t, "oci:"+dir+":latest", ""))
	assert.ErrorContains(t, openError(t, dir), `add :TAG to choose among ["kept" "latest" "also"]`)
	assert.ErrorContains(t, openError(t, "oci:"+dir+":gone"), `no image "gone"`)
}

func TestAnOpenImageSurvivesBeingReplaced(t *testing.T) {
	dir, first := t.TempDir(), randomImage("amd64")
	opened := openAll(t, saveTo(t, dir, first), "")
	saveTo(t, dir, randomImage("amd64"))
	assertSameContents(t, first, opened)
}

func TestConcurrentSavesKeepEveryTag(t *testing.T) {
	dir, images := filepath.Join(t.TempDir(), "new"), map[string]v1.Image{}
	var group sync.WaitGroup
	for _, tag := range []string{"a", "b", "c", "d", "e", "f"} {
		image := randomImage("amd64")
		images[tag] = image
		group.Go(func() { assert.NoError(t, Save(t.Context(), "oci:"+dir+":"+tag, []v1.Image{image}, Options{})) })
	}
	group.Wait()
	for tag, image := range images {
		assertSameContents(t, image, openAll(t, "oci:"+dir+":"+tag, ""))
	}
}

func TestSavingAgainRepairsADamagedBlob(t *testing.T) {
	dir, image := t.TempDir(), randomImage("amd64")
	layer := must(image.Manifest()).Layers[0]
	saveTo(t, dir, image)
	require.NoError(t, os.WriteFile(filepath.Join(dir, blobPath(layer.Digest)), make([]byte, layer.Size), 0o644))
	assertSameContents(t, image, openAll(t, saveTo(t, dir, image), ""))
}

// brokenLayer claims one layer and gives other bytes.
type brokenLayer struct {
	v1.Layer
	stream func() io.Reader
}

func (l brokenLayer) Compressed() (io.ReadCloser, error) { return io.NopCloser(l.stream()), nil }

func TestAFailedSaveLeavesTheDestinationUntouched(t *testing.T) {
	layer := must(random.Layer(4096, types.DockerLayer))
	withLayer := func(stream func() io.Reader) v1.Image {
		return must(mutate.AppendLayers(randomImage("amd64"), brokenLayer{layer, stream}))
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, test := range map[string]struct {
		ctx   context.Context
		image v1.Image
		want  error
	}{
		"wrong bytes": {t.Context(), withLayer(func() io.Reader { return bytes.NewReader(make([]byte, must(layer.Size()))) }), ErrCorrupt},
		"extra bytes": {t.Context(), withLayer(func() io.Reader { return io.MultiReader(must(layer.Compressed()), bytes.NewBufferString("x")) }), ErrCorrupt},
		"read error":  {t.Context(), withLayer(func() io.Reader { return iotest.ErrReader(io.ErrClosedPipe) }), io.ErrClosedPipe},
		"interrupted": {cancelled, randomImage("amd64"), context.Canceled},
	} {
		for _, kind := range []string{"oci:", "oci-archive:", "docker-archive:"} {
			dir := t.TempDir()
			saveTo(t, kind+dir+"/old", randomImage("amd64"))
			before := snapshot(dir)
			for _, destination := range []string{"/old", "/new"} {
				assert.ErrorIs(t, Save(test.ctx, kind+dir+destination, []v1.Image{test.image}, Options{}), test.want, name)
			}
			assert.Equal(t, before, snapshot(dir), "%s to %s", name, kind)
		}
	}
}

func TestSaveRefusesAFolderOfOtherFiles(t *testing.T) {
	for _, file := range []string{"notes.txt", "index.json"} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte("{}"), 0o644))
		before := snapshot(dir)
		assert.ErrorContains(t, Save(t.Context(), dir, []v1.Image{randomImage("amd64")}, Options{}), "no OCI layout")
		assert.Equal(t, before, snapshot(dir))
	}
}

func TestLongTransfersShowProgress(t *testing.T) {
	host, images := testenv.Registry(t, ""), []v1.Image{randomImage("amd64")}
	var progress bytes.Buffer
	usual := progressDelay
	defer func() { progressDelay = usual }()
	progressDelay = 0
	require.NoError(t, Save(t.Context(), host+"/app", images, Options{Progress: &progress}))
	source := must(Open(t.Context(), host+"/app", Options{Progress: &progress}))
	assertSameContents(t, images[0], source.Images)
	assert.Regexp(t, `writing .*/app: \d+% of 0 MB\n`, progress.String())
	assert.Regexp(t, `reading .*/app: \d+% of 0 MB\n`, progress.String())
}

func TestTagsOfOneLayoutShareAnOrigin(t *testing.T) {
	t.Chdir(t.TempDir())
	origin := func(image string) string {
		source := must(Open(t.Context(), saveTo(t, image, randomImage("amd64")), Options{}))
		defer source.Close()
		return source.Origin
	}
	assert.Equal(t, origin("oci:a:1"), origin("./a:2"))
	assert.NotEqual(t, origin("oci:a:1"), origin("oci:b:1"))
}
