package tree

import (
	"archive/tar"
	"errors"
	"io"
	"reflect"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/layers"
)

type notesInMemory map[string][]byte

func (n notesInMemory) Recall(key string, value any) bool {
	*value.(*[]byte) = n[key]
	return n[key] != nil
}

func (n notesInMemory) Remember(key string, value any) error {
	n[key] = value.([]byte)
	return nil
}

var errOpened = errors.New("the blob was opened")

type unopenable struct{ v1.Layer }

func (unopenable) Compressed() (io.ReadCloser, error) { return nil, errOpened }

func TestACachedListingIsNotReadAgain(t *testing.T) {
	require.Equal(t, [2]int{7, 7}, [2]int{reflect.TypeFor[Entry]().NumField(), reflect.TypeFor[Access]().NumField()}, "savedEntry must carry every unexported field")
	layer, err := layers.FromEntries([]layers.Entry{
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: "d/", Mode: 0o1777, Uid: 3, PAXRecords: map[string]string{
			"SCHILY.xattr.trusted.overlay.opaque": "y", "SCHILY.xattr.trusted.overlay.redirect": "/e",
		}}},
		{Header: tar.Header{Name: "d/caf\xe9", Mode: 0o4755}, Body: []byte("\xff\x00")},
		{Header: tar.Header{Typeflag: tar.TypeLink, Name: "twin", Linkname: "d/caf\xe9"}},
		{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: "link", Linkname: "d"}},
	})
	require.NoError(t, err)
	notes := notesInMemory{}
	read := func(layer v1.Layer, keep bool) (*Tree, error) {
		image, err := mutate.AppendLayers(empty.Image, layer)
		require.NoError(t, err)
		return (&Reader{Keep: func(string) bool { return keep }}).ReadWithNotes(t.Context(), image, "cache", notes)
	}

	_, err = read(layer, false)
	require.NoError(t, err)
	_, err = read(unopenable{layer}, true)
	require.ErrorIs(t, err, errOpened, "a listing without the contents that the checks need is of no use")

	fresh, err := read(layer, true)
	require.NoError(t, err)
	cached, err := read(unopenable{layer}, true)
	require.NoError(t, err)
	assert.Equal(t, fresh.Layers, cached.Layers)

	for key, data := range notes {
		notes[key] = data[:len(data)/2]
	}
	_, err = read(unopenable{layer}, true)
	assert.ErrorIs(t, err, errOpened, "a damaged note is no listing")
}

func TestANotedLayerIsStillHashed(t *testing.T) {
	layer, err := layers.FromEntries([]layers.Entry{{Header: tar.Header{Name: "file"}}})
	require.NoError(t, err)
	notes := notesInMemory{}
	read := func(layer v1.Layer) error {
		image, err := mutate.AppendLayers(empty.Image, layer)
		require.NoError(t, err)
		_, err = (&Reader{Notes: notes}).Read(t.Context(), image, "origin")
		return err
	}
	require.NoError(t, read(layer))
	require.Len(t, notes, 1)
	require.NoError(t, read(layer))
	assert.ErrorContains(t, read(emptied{layer}), "the blob has 0 bytes")
}

type emptied struct{ v1.Layer }

func (emptied) Compressed() (io.ReadCloser, error) { return io.NopCloser(io.MultiReader()), nil }
