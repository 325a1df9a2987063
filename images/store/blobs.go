package store

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	layoutFile   = "oci-layout"
	layoutMarker = `{"imageLayoutVersion":"1.0.0"}`
)

// blob is one blob that a Save writes.
type blob struct {
	v1.Descriptor
	open func() (io.ReadCloser, error)
}

func blobOf(mediaType types.MediaType, data []byte) blob {
	digest, size, _ := v1.SHA256(bytes.NewReader(data)) // reading memory can't fail
	return blob{
		Descriptor: v1.Descriptor{MediaType: mediaType, Digest: digest, Size: size},
		open:       func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil },
	}
}

func (b blob) copyTo(w io.Writer, progress *meter) error {
	source, err := b.open()
	if err != nil {
		return err
	}
	source = progress.count(source, b.Digest)
	defer source.Close()
	return copyChecked(w, source, b.Descriptor)
}

// imageBlobs returns an image's manifest, its config and its layers.
func imageBlobs(image v1.Image) (manifestBlob, config blob, layers []blob, err error) {
	manifest, manifestErr := image.Manifest()
	rawManifest, rawErr := image.RawManifest()
	mediaType, typeErr := image.MediaType()
	rawConfig, configErr := image.RawConfigFile()
	if err := cmp.Or(manifestErr, rawErr, typeErr, configErr); err != nil {
		return blob{}, blob{}, nil, err
	}
	for _, entry := range manifest.Layers {
		layer, err := image.LayerByDigest(entry.Digest)
		if err != nil {
			return blob{}, blob{}, nil, err
		}
		layers = append(layers, blob{entry, layer.Compressed})
	}
	return blobOf(mediaType, rawManifest), blob{manifest.Config, blobOf("", rawConfig).open}, layers, nil
}

// flatten returns the entry for a layout's index.json, and every blob below it, once each.
func flatten(images []v1.Image, tag string) (root v1.Descriptor, blobs []blob, err error) {
	for _, image := range images {
		manifest, config, layers, err := imageBlobs(image)
		if err != nil {
			return root, nil, err
		}
		root = manifest.Descriptor
		blobs = addOnce(blobs, append(layers, config, manifest)...)
	}
	if len(images) > 1 {
		index, err := indexOf(images)
		if err != nil {
			return root, nil, err
		}
		raw, rawErr := index.RawManifest()
		mediaType, typeErr := index.MediaType()
		if err := cmp.Or(rawErr, typeErr); err != nil {
			return root, nil, err
		}
		blobs = append(blobs, blobOf(mediaType, raw))
		root = blobs[len(blobs)-1].Descriptor
	}
	root.Annotations = map[string]string{refNameKey: cmp.Or(tag, "latest")}
	return root, blobs, nil
}

// addOnce appends the blobs that the list lacks.
func addOnce(blobs []blob, more ...blob) []blob {
	for _, b := range more {
		if !slices.ContainsFunc(blobs, func(have blob) bool { return have.Digest == b.Digest }) {
			blobs = append(blobs, b)
		}
	}
	return blobs
}

func newIndex() v1.IndexManifest {
	return v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
}

// indexOf lists the images by platform, in their own family of media types.
func indexOf(images []v1.Image) (v1.ImageIndex, error) {
	indexType := types.DockerManifestList
	var entries []mutate.IndexAddendum
	for _, image := range images {
		config, configErr := image.ConfigFile()
		mediaType, typeErr := image.MediaType()
		if err := cmp.Or(configErr, typeErr); err != nil {
			return nil, err
		}
		if mediaType != types.DockerManifestSchema2 {
			indexType = types.OCIImageIndex
		}
		entries = append(entries, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return mutate.AppendManifests(mutate.IndexMediaType(empty.Index, indexType), entries...), nil
}

func writeFile(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	return cmp.Or(write(file), file.Sync(), file.Close())
}

// replaceFile leaves the file as it was unless write succeeds.
func replaceFile(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file; name a file for the archive")
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	partial := filepath.Join(filepath.Dir(path), stagingFolder+"-"+rand.Text())
	defer os.Remove(partial)
	if err := writeFile(partial, write); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
