package blobs_test

import (
	"archive/tar"
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/internal/blobs"
)

var epoch = time.Unix(1000, 0)

func open(t *testing.T) *blobs.Cache {
	cache, err := blobs.Open(t.TempDir())
	require.NoError(t, err)
	return cache
}

// archive holds one file of several gzip blocks.
func archive(t *testing.T, header tar.Header) []byte {
	source := rand.New(rand.NewPCG(1, 2))
	body := make([]byte, 3<<20)
	for i := range body {
		body[i] = byte(source.IntN(8))
	}
	header.Size = int64(len(body))
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	require.NoError(t, w.WriteHeader(&header))
	_, err := w.Write(body)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.Bytes()
}

func digestOf(t *testing.T, of interface{ Digest() (v1.Hash, error) }) v1.Hash {
	sum, err := of.Digest()
	require.NoError(t, err)
	return sum
}

func TestPackDropsHostMetadata(t *testing.T) {
	const capability = "SCHILY.xattr.security.capability"
	here, err := open(t).Pack("k", bytes.NewReader(archive(t, tar.Header{
		Name: "bin/x", Mode: 0o755, Uid: 7, ModTime: time.Unix(5, 0), PAXRecords: map[string]string{capability: "c"},
	})), epoch, nil)
	require.NoError(t, err)
	require.NoError(t, validate.Layer(here))

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	there, err := open(t).Pack("k", bytes.NewReader(archive(t, tar.Header{
		Name: "./bin/x", Mode: 0o6755, Uid: 7, Uname: "someone", ModTime: time.Now(), AccessTime: time.Now(), Format: tar.FormatPAX,
		PAXRecords: map[string]string{capability: "c", "SCHILY.xattr.security.selinux": "label"},
	})), epoch, nil)
	require.NoError(t, err)
	assert.Equal(t, digestOf(t, here), digestOf(t, there))

	stream, err := there.Uncompressed()
	require.NoError(t, err)
	defer stream.Close()
	header, err := tar.NewReader(stream).Next()
	require.NoError(t, err)
	assert.Equal(t, []any{"bin/x", int64(0o755), 7, epoch, "c"}, []any{header.Name, header.Mode, header.Uid, header.ModTime, header.PAXRecords[capability]})
}

func TestCutOffLayersAreNeverServed(t *testing.T) {
	cache, data := open(t), archive(t, tar.Header{Name: "x"})
	_, err := cache.Pack("k", bytes.NewReader(data[:1<<20]), epoch, nil)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	_, ok := cache.Layer("k")
	assert.False(t, ok)

	layer, err := cache.Pack("k", bytes.NewReader(data), epoch, nil)
	require.NoError(t, err)
	_, ok = cache.Layer("k")
	assert.True(t, ok)
	require.NoError(t, os.Truncate(filepath.Join(cache.Dir(), "blobs/sha256", digestOf(t, layer).Hex), 100))
	_, ok = cache.Layer("k")
	assert.False(t, ok)
}

func TestExportStoreTakesALayerOnce(t *testing.T) {
	cache, data := open(t), archive(t, tar.Header{Name: "x"})
	blob := ocispec.Descriptor{Digest: digest.FromBytes(data), Size: int64(len(data))}
	export := func(modified time.Time) (packed v1.Hash, travelled bool) {
		exports, err := cache.ExportStore(modified, nil)
		require.NoError(t, err)
		defer exports.Close()
		w, err := exports.Writer(t.Context(), content.WithRef("r"), content.WithDescriptor(blob))
		if travelled = !errdefs.IsAlreadyExists(err); travelled {
			require.NoError(t, err)
			require.NoError(t, content.Copy(t.Context(), w, bytes.NewReader(data), blob.Size, blob.Digest))
		}
		layer, err := exports.Pack(t.Context(), v1.Hash{Algorithm: "sha256", Hex: blob.Digest.Encoded()})
		require.NoError(t, err)
		return digestOf(t, layer), travelled
	}
	first, travelled := export(epoch)
	assert.True(t, travelled)
	second, travelled := export(epoch)
	assert.False(t, travelled)
	assert.Equal(t, first, second)
	later, _ := export(epoch.Add(time.Second))
	assert.NotEqual(t, first, later)
}

// swapped serves another image's layers under its own digests.
type swapped struct {
	v1.Image
	layer v1.Layer
}

func (s swapped) LayerByDigest(v1.Hash) (v1.Layer, error) { return s.layer, nil }

func TestPutImage(t *testing.T) {
	img, err := random.Image(64, 2)
	require.NoError(t, err)
	other, err := random.Layer(64, "")
	require.NoError(t, err)
	cache := open(t)
	_, err = cache.PutImage(swapped{img, other})
	require.ErrorContains(t, err, "the image is damaged")

	kept, err := cache.PutImage(img)
	require.NoError(t, err)
	require.NoError(t, validate.Image(kept))
	assert.Equal(t, digestOf(t, img), digestOf(t, kept))
}

func TestOnlyUnusedBlobsArePruned(t *testing.T) {
	cache := open(t)
	var digests []v1.Hash
	for range 2 {
		img, err := random.Image(64, 1)
		require.NoError(t, err)
		_, err = cache.PutImage(img)
		require.NoError(t, err)
		digests = append(digests, digestOf(t, img))
	}
	paths, err := filepath.Glob(cache.Dir() + "/blobs/sha256/*")
	require.NoError(t, err)
	for _, path := range paths {
		require.NoError(t, os.Chtimes(path, epoch, epoch))
	}
	_, err = cache.Image(digests[0])
	require.NoError(t, err)

	cache, err = blobs.Open(cache.Dir())
	require.NoError(t, err)
	_, err = cache.Image(digests[0])
	require.NoError(t, err)
	_, err = cache.Image(digests[1])
	assert.Error(t, err)
}
