package blobs_test

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/opencontainers/go-digest"
	specs "github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/internal/blobs"
)

func TestImageStore(t *testing.T) {
	cache, err := blobs.Open(t.TempDir())
	require.NoError(t, err)
	store := cache.ImageStore()
	describe := func(mediaType string, data []byte) ocispec.Descriptor {
		return ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	}
	put := func(mediaType string, data []byte) ocispec.Descriptor {
		blob := describe(mediaType, data)
		damaged := append(bytes.Clone(data[:len(data)-1]), '!')
		require.ErrorContains(t, content.WriteBlob(t.Context(), store, "ref", bytes.NewReader(damaged), blob), "damaged")
		require.NoError(t, content.WriteBlob(t.Context(), store, "ref", bytes.NewReader(data), blob))
		_, err := store.Writer(t.Context(), content.WithDescriptor(blob))
		require.ErrorIs(t, err, errdefs.ErrAlreadyExists)
		return blob
	}
	putJSON := func(mediaType string, value any) ocispec.Descriptor {
		data, err := json.Marshal(value)
		require.NoError(t, err)
		return put(mediaType, data)
	}
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: "sudo", Mode: 0o4755}))
	require.NoError(t, archive.Close())
	layers := []ocispec.Descriptor{put(ocispec.MediaTypeImageLayer, files.Bytes()), put(ocispec.MediaTypeImageLayer, make([]byte, 1024))}
	config := putJSON(ocispec.MediaTypeImageConfig, ocispec.Image{
		Author: strings.Repeat("ustar", 99), RootFS: ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{layers[0].Digest, layers[1].Digest}},
	})
	manifest := putJSON(ocispec.MediaTypeImageManifest, ocispec.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, Config: config, Layers: layers})

	img, err := store.Image(manifest.Digest.String())
	require.NoError(t, err)
	require.NoError(t, validate.Image(img), "the layers unpack to the config's diff IDs")
	stored, err := img.Manifest()
	require.NoError(t, err)
	for _, layer := range stored.Layers {
		assert.EqualValues(t, ocispec.MediaTypeImageLayerGzip, layer.MediaType)
	}
}
