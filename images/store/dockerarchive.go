package store

import (
	"archive/tar"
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
)

const dockerManifestFile = "manifest.json"

// savedImage is an entry of docker save's manifest.json.
type savedImage struct {
	Config   string   `json:"Config"`
	RepoTags []string `json:"RepoTags"`
	Layers   []string `json:"Layers"`
}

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
	err := files(archive.open).decode(dockerManifestFile, &saved)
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
		return nil, errors.New("it holds no container image")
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

// describeLayer reads the layer only if neither its diff ID nor its name gives its digest.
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
	if entry.Digest, named = digestInName(member); !named || entry.Digest == diffID {
		entry.Digest, _, err = v1.SHA256(section)
	}
	return entry, err
}

// writeDockerArchive writes the older form, which every Docker and Podman loads.
func writeDockerArchive(w io.Writer, tag string, image v1.Image, progress *meter) error {
	_, config, layers, err := imageBlobs(image)
	if err != nil {
		return err
	}
	saved := savedImage{Config: config.Digest.Hex + ".json"}
	if tag != "" {
		parsed, err := name.NewTag(tag)
		if err != nil {
			return fmt.Errorf("%w; write NAME:TAG in lower case", err)
		}
		saved.RepoTags = []string{strings.TrimSuffix(tag, ":"+parsed.TagStr()) + ":" + parsed.TagStr()}
	}
	out := tar.NewWriter(w)
	if err := addMember(out, saved.Config, config, progress); err != nil {
		return err
	}
	for _, layer := range layers {
		member, add := layer.Digest.Hex+".tar", addMember
		if layer.MediaType == types.OCILayerZStd {
			add = addDecompressed
		}
		if !slices.Contains(saved.Layers, member) {
			if err := add(out, member, layer, progress); err != nil {
				return err
			}
		}
		saved.Layers = append(saved.Layers, member)
	}
	return finishArchive(out, dockerManifestFile, []savedImage{saved})
}

// addDecompressed is for zstd, which Docker before 23 can't load.
func addDecompressed(out *tar.Writer, member string, layer blob, progress *meter) error {
	checked, writer := io.Pipe()
	defer checked.Close()
	go func() { writer.CloseWithError(layer.copyTo(writer, progress)) }()
	plain, size, err := spool(checked)
	if err != nil {
		return err
	}
	defer plain.Close()
	if err := out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: member, Size: size, Mode: 0o644}); err != nil {
		return err
	}
	_, err = io.Copy(out, io.NewSectionReader(plain, 0, size))
	return err
}
