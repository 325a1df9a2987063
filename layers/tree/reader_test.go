package tree

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

func gzipped(t *testing.T, data []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, err := w.Write(data)
	require.NoError(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

func TestCompressions(t *testing.T) {
	archive := archiveOf(t, "f file "+strings.Repeat("x", 1<<20))
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	for name, stored := range map[string][]byte{
		"plain":                     archive,
		"gzip":                      gzipped(t, archive),
		"gzip in two members":       slices.Concat(gzipped(t, archive[:700]), gzipped(t, archive[700:])),
		"zstd":                      encoder.EncodeAll(archive, nil),
		"zstd with a skipped frame": encoder.EncodeAll(archive, []byte("\x50\x2a\x4d\x18\x01\x00\x00\x00x")),
	} {
		files, err := new(Reader).Read(t.Context(), new(fakeImage).add(stored, archive), "")
		require.NoError(t, err, name)
		require.EqualValues(t, 1<<20, files.Resolve("/file").File.Size, name)
	}
}

func TestCorruptLayers(t *testing.T) {
	archive := archiveOf(t, "f file contents")
	other, stored := archiveOf(t, "f file CONTENTS"), gzipped(t, archive)
	giving := func(claimed, given []byte) *fakeImage {
		image := new(fakeImage).add(claimed, archive)
		image.blobs[hashOf(claimed)] = func() io.Reader { return bytes.NewReader(given) }
		return image
	}
	otherTime := slices.Clone(stored)
	otherTime[4]++
	for _, c := range []struct {
		image *fakeImage
		want  string
	}{
		{giving(archive, other), "the blob is corrupt"},
		{giving(stored, otherTime), "the blob is corrupt"},
		{giving(stored, stored[:20]), "the blob has 20 bytes"},
		{giving(stored, append(slices.Clone(stored), 0)), "the blob is longer"},
		{new(fakeImage).add(stored, other), "its diff ID is"},
		{new(fakeImage).add(append(slices.Clone(archive), "more"...), archive), "its diff ID is"},
		{new(fakeImage).add(stored[:len(stored)-4], archive), "can't be unpacked"},
		{new(fakeImage).add(archive[:515], archive[:515]), "can't be unpacked"},
		{new(fakeImage).add([]byte("not a tar"), []byte("not a tar")), "can't be unpacked"},
	} {
		_, err := new(Reader).Read(t.Context(), c.image, "")
		var corrupt *LayerError
		require.ErrorAs(t, err, &corrupt, c.want)
		require.True(t, corrupt.Corrupt, c.want)
		require.ErrorContains(t, err, c.want)
	}
}

func TestADroppedConnectionIsNotTheImagesFault(t *testing.T) {
	archive := archiveOf(t, "f file contents")
	image := new(fakeImage).add(archive, archive)
	image.blobs[hashOf(archive)] = func() io.Reader {
		return io.MultiReader(bytes.NewReader(archive[:600]), iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	_, err := new(Reader).Read(t.Context(), image, "")
	var failed *LayerError
	require.ErrorAs(t, err, &failed)
	require.False(t, failed.Corrupt)
}

func TestACancelledReadEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := new(Reader).Read(ctx, imageOf(t, lower), "")
	require.ErrorIs(t, err, context.Canceled)
}

func TestASharedLayerIsReadOnceFromOneOrigin(t *testing.T) {
	var reader Reader
	first, second := imageOf(t, lower, "f a a"), imageOf(t, lower, "f b b", lower)
	for _, image := range []*fakeImage{first, second} {
		_, err := reader.Read(t.Context(), image, "here")
		require.NoError(t, err)
	}
	require.EqualValues(t, 2, first.opened.Load())
	require.EqualValues(t, 1, second.opened.Load())

	copied := imageOf(t, lower)
	size := copied.manifest.Layers[0].Size
	copied.blobs[copied.manifest.Layers[0].Digest] = func() io.Reader { return bytes.NewReader(make([]byte, size)) }
	_, err := reader.Read(t.Context(), copied, "elsewhere")
	require.ErrorContains(t, err, "the blob is corrupt")

	lying := imageOf(t, lower)
	lying.config.RootFS.DiffIDs[0] = hashOf(nil)
	_, err = reader.Read(t.Context(), lying, "here")
	require.ErrorContains(t, err, "its diff ID is")
}

func TestContentsAreKeptOrReadAgain(t *testing.T) {
	image := imageOf(t, "f kept one | f other two | f third three")
	files, err := (&Reader{Keep: func(name string) bool { return name == "/kept" }}).Read(t.Context(), image, "")
	require.NoError(t, err)
	for i, name := range []string{"/kept", "/other", "/other"} {
		text, err := files.Text(t.Context(), name)
		require.NoError(t, err)
		require.Equal(t, []string{"one", "two", "two"}[i], text)
		require.EqualValues(t, min(i+1, 2), image.opened.Load())
	}

	swapped := archiveOf(t, "f kept one | f other two | f third THREE")
	image.blobs[image.manifest.Layers[0].Digest] = func() io.Reader { return bytes.NewReader(swapped) }
	_, err = files.Text(t.Context(), "/third")
	require.ErrorContains(t, err, "the blob is corrupt")
}

func TestLimits(t *testing.T) {
	var huge bytes.Buffer
	require.NoError(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 62}))
	padded := append(archiveOf(t, "d a"), make([]byte, maxPadding+1)...)
	deep := strings.Repeat("/a", 2000)
	var implying []string
	for i := range 80 {
		implying = append(implying, "d "+strings.Repeat("b", i+1)+deep)
	}
	// A frame's header that asks for a window of 1 GiB.
	wide := []byte("\x28\xb5\x2f\xfd\x00\xa0\x01\x00\x00")
	for unit, image := range map[string]*fakeImage{
		"layers":                                 imageOf(t, slices.Repeat([]string{"d a"}, maxLayers+1)...),
		"GiB unpacked":                           new(fakeImage).add(huge.Bytes(), huge.Bytes()),
		"MiB after the end of a layer's archive": new(fakeImage).add(padded, padded),
		"MiB of file names":                      imageOf(t, strings.Join(implying, " | ")+" | "+strings.ReplaceAll(strings.Join(implying, " | "), "b", "c")),
		"MiB for a zstd window":                  new(fakeImage).add(wide, nil),
	} {
		_, err := new(Reader).Read(t.Context(), image, "")
		var past *LimitError
		require.ErrorAs(t, err, &past, unit)
		require.Equal(t, unit, past.Unit)
	}
}

func TestTheEntriesOfAllLayersCountTogether(t *testing.T) {
	var reader Reader
	image := imageOf(t, strings.Repeat("d a | ", maxEntries/maxLayers+1)+"d a")
	image.manifest.Layers = slices.Repeat(image.manifest.Layers, maxLayers)
	image.config.RootFS.DiffIDs = slices.Repeat(image.config.RootFS.DiffIDs, maxLayers)
	_, err := reader.Read(t.Context(), image, "")
	require.ErrorContains(t, err, "limit of 2000000 entries")
}
