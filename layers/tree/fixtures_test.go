package tree

import (
	"archive/tar"
	"bytes"
	"io"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
)

// archiveOf makes a tar of entries as testimage.Spelled reads them.
func archiveOf(t testing.TB, text string) []byte {
	t.Helper()
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, entry := range testimage.Spelled(text) {
		if entry.Size = int64(len(entry.Body)); entry.Typeflag == tar.TypeXGlobalHeader {
			entry.Header = tar.Header{Typeflag: entry.Typeflag, Name: entry.Name, PAXRecords: map[string]string{"comment": "x"}}
		}
		require.NoError(t, out.WriteHeader(&entry.Header))
		_, err := out.Write(entry.Body)
		require.NoError(t, err)
	}
	require.NoError(t, out.Close())
	return archive.Bytes()
}

// fakeImage serves the bytes that a test puts in it, even if they don't match its manifest.
type fakeImage struct {
	v1.Image
	manifest v1.Manifest
	config   v1.ConfigFile
	blobs    map[v1.Hash]func() io.Reader
	opened   atomic.Int32
}

func hashOf(data []byte) v1.Hash {
	digest, _, _ := v1.SHA256(bytes.NewReader(data))
	return digest
}

func (f *fakeImage) add(stored, archive []byte) *fakeImage {
	if f.blobs == nil {
		f.blobs = map[v1.Hash]func() io.Reader{}
	}
	f.manifest.Layers = append(f.manifest.Layers, v1.Descriptor{Digest: hashOf(stored), Size: int64(len(stored))})
	f.config.RootFS.DiffIDs = append(f.config.RootFS.DiffIDs, hashOf(archive))
	f.blobs[hashOf(stored)] = func() io.Reader { return bytes.NewReader(stored) }
	return f
}

func (f *fakeImage) Manifest() (*v1.Manifest, error)     { return &f.manifest, nil }
func (f *fakeImage) ConfigFile() (*v1.ConfigFile, error) { return &f.config, nil }
func (f *fakeImage) LayerByDigest(digest v1.Hash) (v1.Layer, error) {
	f.opened.Add(1)
	return fakeLayer{open: f.blobs[digest]}, nil
}

type fakeLayer struct {
	v1.Layer
	open func() io.Reader
}

func (l fakeLayer) Compressed() (io.ReadCloser, error) { return io.NopCloser(l.open()), nil }

func imageOf(t testing.TB, layers ...string) *fakeImage {
	t.Helper()
	image := &fakeImage{}
	for _, layer := range layers {
		archive := archiveOf(t, layer)
		image.add(archive, archive)
	}
	return image
}

func treeOf(t testing.TB, layers ...string) *Tree {
	t.Helper()
	files, err := new(Reader).Read(t.Context(), imageOf(t, layers...), "")
	require.NoError(t, err)
	return files
}
