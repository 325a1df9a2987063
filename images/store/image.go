package store

import (
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// storedImage is a v1.Image whose manifest and config have been read and checked.
type storedImage struct {
	contents    *contents
	descriptor  v1.Descriptor
	rawManifest []byte
	manifest    *v1.Manifest
	rawConfig   []byte
	config      *v1.ConfigFile
	// chain holds the indexes that lead to the image, then its own entry. Each one's digest covers the
	// next.
	chain []v1.Descriptor
}

func (i *storedImage) Digest() (v1.Hash, error)            { return i.descriptor.Digest, nil }
func (i *storedImage) Size() (int64, error)                { return i.descriptor.Size, nil }
func (i *storedImage) RawManifest() ([]byte, error)        { return i.rawManifest, nil }
func (i *storedImage) Manifest() (*v1.Manifest, error)     { return i.manifest.DeepCopy(), nil }
func (i *storedImage) ConfigName() (v1.Hash, error)        { return i.manifest.Config.Digest, nil }
func (i *storedImage) RawConfigFile() ([]byte, error)      { return i.rawConfig, nil }
func (i *storedImage) ConfigFile() (*v1.ConfigFile, error) { return i.config.DeepCopy(), nil }

func (i *storedImage) MediaType() (types.MediaType, error) {
	// An OCI manifest may leave its own type out.
	if i.manifest.MediaType == "" {
		return types.OCIManifestSchema1, nil
	}
	return i.manifest.MediaType, nil
}

func (i *storedImage) Layers() ([]v1.Layer, error) {
	layers := make([]v1.Layer, len(i.manifest.Layers))
	for at := range layers {
		var err error
		if layers[at], err = i.layer(at); err != nil {
			return nil, err
		}
	}
	return layers, nil
}

func (i *storedImage) LayerByDigest(digest v1.Hash) (v1.Layer, error) {
	if digest == i.manifest.Config.Digest {
		return partial.ConfigLayer(i)
	}
	for at, entry := range i.manifest.Layers {
		if entry.Digest == digest {
			return i.layer(at)
		}
	}
	return nil, fmt.Errorf("the image has no layer %s", digest)
}

func (i *storedImage) LayerByDiffID(diffID v1.Hash) (v1.Layer, error) {
	for at, id := range i.config.RootFS.DiffIDs {
		if id == diffID {
			return i.layer(at)
		}
	}
	return nil, fmt.Errorf("the image has no layer with the diff ID %s", diffID)
}

func (i *storedImage) layer(at int) (v1.Layer, error) {
	layer, err := partial.CompressedToLayer(&storedLayer{i.contents, i.manifest.Layers[at], i.config.RootFS.DiffIDs[at]})
	if err != nil || i.contents.origin == nil {
		return layer, err
	}
	return &remote.MountableLayer{Layer: layer, Reference: i.contents.origin}, nil
}

// storedLayer reports what its image claims, and gives the stored bytes unchecked.
type storedLayer struct {
	contents   *contents
	descriptor v1.Descriptor
	diffID     v1.Hash
}

func (l *storedLayer) Digest() (v1.Hash, error)            { return l.descriptor.Digest, nil }
func (l *storedLayer) DiffID() (v1.Hash, error)            { return l.diffID, nil }
func (l *storedLayer) Size() (int64, error)                { return l.descriptor.Size, nil }
func (l *storedLayer) MediaType() (types.MediaType, error) { return l.descriptor.MediaType, nil }

func (l *storedLayer) Compressed() (io.ReadCloser, error) {
	blob, err := l.contents.open(l.descriptor)
	if err != nil {
		return nil, err
	}
	return l.contents.meter.count(blob, l.descriptor.Digest), nil
}
