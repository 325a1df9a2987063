package blobs

import (
	"bytes"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// PutImage copies the blobs of an image that the cache lacks, and returns the image as the cache
// has it.
func (c *Cache) PutImage(img v1.Image) (v1.Image, error) {
	manifest, err := img.Manifest()
	if err != nil {
		return nil, err
	}
	for _, blob := range manifest.Layers {
		layer, err := img.LayerByDigest(blob.Digest)
		if err != nil {
			return nil, err
		}
		if err := c.ensureBlob(blob, layer.Compressed); err != nil {
			return nil, fmt.Errorf("reading layer: %w", err)
		}
	}
	if err := c.ensureBlob(manifest.Config, opener(img.RawConfigFile)); err != nil {
		return nil, fmt.Errorf("reading config: %w", err)
	}
	self, err := partial.Descriptor(img)
	if err != nil {
		return nil, err
	}
	if err := c.ensureBlob(*self, opener(img.RawManifest)); err != nil {
		return nil, fmt.Errorf("reading manifest: %w", err)
	}
	return c.Image(self.Digest)
}

func opener(read func() ([]byte, error)) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) {
		data, err := read()
		return io.NopCloser(bytes.NewReader(data)), err
	}
}

func (c *Cache) ensureBlob(want v1.Descriptor, open func() (io.ReadCloser, error)) error {
	if c.has(want) {
		return nil
	}
	from, err := open()
	if err != nil {
		return err
	}
	defer from.Close()
	return c.putExpected(want.Digest, from)
}

// putExpected stores a blob whose digest is known.
func (c *Cache) putExpected(want v1.Hash, from io.Reader) error {
	got, err := c.putBlob(copier(from))
	if err == nil && got.Digest != want {
		return damaged(want, got.Digest)
	}
	return err
}

func copier(from io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, from)
		return err
	}
}

func damaged(want, got v1.Hash) error {
	return fmt.Errorf("blob %s has the digest %s; the image is damaged, so fetch it again", want, got)
}

// Image returns an image that PutImage stored, or an error if any part of it is gone.
func (c *Cache) Image(digest v1.Hash) (v1.Image, error) {
	k := cachedImage{layers: map[v1.Hash]cachedLayer{}}
	var err error
	if k.manifest, err = c.read(digest); err != nil {
		return nil, err
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(k.manifest))
	if err != nil {
		return nil, err
	}
	if k.config, err = c.read(manifest.Config.Digest); err != nil {
		return nil, err
	}
	config, err := v1.ParseConfigFile(bytes.NewReader(k.config))
	if err != nil {
		return nil, err
	}
	if len(config.RootFS.DiffIDs) != len(manifest.Layers) {
		return nil, fmt.Errorf("its manifest has %d layers and its config %d", len(manifest.Layers), len(config.RootFS.DiffIDs))
	}
	for i, blob := range manifest.Layers {
		if !c.has(blob) {
			return nil, fmt.Errorf("layer %s is not in the build cache", blob.Digest)
		}
		k.layers[blob.Digest] = cachedLayer{c.blobPath(blob.Digest), blob, config.RootFS.DiffIDs[i]}
	}
	k.mediaType = manifest.MediaType
	return partial.CompressedToImage(k)
}

func (c *Cache) read(digest v1.Hash) ([]byte, error) {
	data, err := os.ReadFile(c.blobPath(digest))
	if err != nil {
		return nil, err
	}
	if got, _, _ := v1.SHA256(bytes.NewReader(data)); got != digest {
		_ = os.Remove(c.blobPath(digest)) // so that it is written anew
		return nil, fmt.Errorf("blob %s in the build cache was damaged; run the command again", digest)
	}
	return data, touch(c.blobPath(digest))
}

type cachedImage struct {
	manifest, config []byte
	mediaType        types.MediaType
	layers           map[v1.Hash]cachedLayer
}

func (k cachedImage) RawManifest() ([]byte, error)   { return k.manifest, nil }
func (k cachedImage) RawConfigFile() ([]byte, error) { return k.config, nil }

func (k cachedImage) MediaType() (types.MediaType, error) {
	if k.mediaType == "" { // only OCI lets a manifest leave it out
		return types.OCIManifestSchema1, nil
	}
	return k.mediaType, nil
}

func (k cachedImage) LayerByDigest(digest v1.Hash) (partial.CompressedLayer, error) {
	layer, ok := k.layers[digest]
	if !ok {
		return nil, fmt.Errorf("the image has no layer %s", digest)
	}
	return layer, nil
}
