package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/imgtool/imgtool/images/internal/dockerarchive"
)

// savedImage is an entry of docker save's manifest.json.
type savedImage dockerarchive.Image

func (s savedImage) hasTag(tag string) bool {
	return slices.ContainsFunc(s.RepoTags, func(own string) bool { return sameName(own, tag) })
}

func (s savedImage) config(archive *tarFile) ([]byte, error) {
	data, err := files(archive.open).read(s.Config)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errMissing(fmt.Sprintf("%q", s.Config))
	}
	// The config's name is the only record of its digest.
	if named, ok := digestInName(s.Config); err == nil && ok && named != blobOf("", data).Digest {
		return nil, errMismatch(v1.Descriptor{Digest: named})
	}
	return data, err
}

func digestInName(member string) (v1.Hash, bool) {
	hex, _, _ := strings.Cut(strings.TrimPrefix(path.Base(member), "sha256:"), ".")
	digest, err := v1.NewHash("sha256:" + hex)
	return digest, err == nil
}

func readDockerManifest(archive *tarFile) ([]savedImage, error) {
	var saved []savedImage
	err := files(archive.open).decode(dockerarchive.ManifestFile, &saved)
	if len(saved) > maxManifests {
		return nil, fmt.Errorf("it has more than the limit of %d manifests", maxManifests)
	}
	return saved, err
}

// dockerContents reads an archive that has no manifest, and makes an OCI manifest for it.
func dockerContents(archive *tarFile, tag string) (*contents, error) {
	saved, err := readDockerManifest(archive)
	if err != nil {
		return nil, err
	}
	var tags []string
	for _, entry := range saved {
		tags = append(tags, entry.RepoTags...)
	}
	saved = slices.DeleteFunc(saved, func(entry savedImage) bool { return tag != "" && !entry.hasTag(tag) })
	if len(saved) == 0 && tag == "" {
		return nil, errNoImage
	}
	if len(saved) != 1 {
		return nil, errChoose(tag, tags)
	}
	blobs, err := saved[0].blobs(archive)
	if err != nil {
		return nil, err
	}
	return &contents{
		roots: []v1.Descriptor{blobs[0].Descriptor},
		open: func(entry v1.Descriptor) (io.ReadCloser, error) {
			return blobs[slices.IndexFunc(blobs, func(b blob) bool { return b.Digest == entry.Digest })].open()
		},
	}, nil
}

// blobs returns the manifest, then the config and the layers.
func (s savedImage) blobs(archive *tarFile) ([]blob, error) {
	rawConfig, err := s.config(archive)
	if err != nil {
		return nil, err
	}
	var config v1.ConfigFile
	if err := json.Unmarshal(rawConfig, &config); err != nil {
		return nil, fmt.Errorf("%w: config %q: %w", ErrCorrupt, s.Config, err)
	}
	if len(config.RootFS.DiffIDs) != len(s.Layers) {
		return nil, fmt.Errorf("%w: manifest.json lists %d layers and the config %d; save the image again", ErrCorrupt, len(s.Layers), len(config.RootFS.DiffIDs))
	}
	blobs := []blob{blobOf(types.OCIConfigJSON, rawConfig)}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: blobs[0].Descriptor}
	for i, member := range s.Layers {
		entry, err := describeLayer(archive, member, config.RootFS.DiffIDs[i])
		if err != nil {
			return nil, err
		}
		manifest.Layers = append(manifest.Layers, entry)
		blobs = append(blobs, blob{entry, func() (io.ReadCloser, error) { return archive.open(member) }})
	}
	rawManifest, err := json.Marshal(manifest)
	return slices.Insert(blobs, 0, blobOf(manifest.MediaType, rawManifest)), err
}

// describeLayer returns a layer's descriptor. It reads the layer only if neither its diff ID nor
// its name gives its digest.
func describeLayer(archive *tarFile, member string, diffID v1.Hash) (v1.Descriptor, error) {
	section, err := archive.section(member)
	if err != nil {
		return v1.Descriptor{}, errMissing(fmt.Sprintf("%q", member))
	}
	entry := v1.Descriptor{MediaType: types.OCILayer, Size: section.Size()}
	head := make([]byte, 10)
	n, _ := section.ReadAt(head, 0) // a layer may be shorter than this
	switch compression.DetectCompression(head[:n]) {
	case compression.Uncompressed:
		entry.MediaType, entry.Digest = types.OCIUncompressedLayer, diffID
		return entry, nil
	case compression.Zstd:
		entry.MediaType = types.OCILayerZStd
	}
	var named bool
	entry.Digest, named = digestInName(member)
	if !named || entry.Digest == diffID {
		entry.Digest, _, err = v1.SHA256(section)
	}
	return entry, err
}

// writeDockerArchive keeps each layer's stored bytes, except that it decompresses zstd.
func writeDockerArchive(w io.Writer, tag string, image v1.Image, progress *meter) error {
	_, config, layers, err := imageBlobs(image)
	if err != nil {
		return err
	}
	var rawConfig bytes.Buffer
	if err := config.copyTo(&rawConfig, progress); err != nil {
		return err
	}
	var tags []string
	if tag != "" {
		parsed, err := name.NewTag(tag)
		if err != nil {
			return fmt.Errorf("%w; write NAME:TAG in lower case", err)
		}
		tags = []string{strings.TrimSuffix(tag, ":"+parsed.TagStr()) + ":" + parsed.TagStr()}
	}
	out, err := dockerarchive.NewWriter(w, rawConfig.Bytes(), tags...)
	if err != nil {
		return err
	}
	for _, layer := range layers {
		if layer.MediaType == types.OCILayerZStd {
			err = addDecompressed(out, layer, progress)
		} else {
			err = out.AddLayer(layer.Digest.Hex, layer.Size, func(w io.Writer) error { return layer.copyTo(w, progress) })
		}
		if err != nil {
			return err
		}
	}
	return out.Finish()
}

// addDecompressed adds a zstd layer as a plain tar, since Docker before 23 can't load zstd.
func addDecompressed(out *dockerarchive.Writer, layer blob, progress *meter) error {
	checked, writer := io.Pipe()
	defer checked.Close()
	go func() { writer.CloseWithError(layer.copyTo(writer, progress)) }()
	plain, size, err := spool(checked)
	if err != nil {
		return err
	}
	defer plain.Close()
	return out.AddLayer(layer.Digest.Hex, size, dockerarchive.From(io.NewSectionReader(plain, 0, size)))
}
