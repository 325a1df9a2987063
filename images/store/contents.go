package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Limits on an image's manifests and configs. Package tree limits what the layers hold.
const (
	maxJSON      = 8 << 20
	maxManifests = 256
	// maxJSONTotal bounds the manifests and configs of all platforms together.
	maxJSONTotal = 32 << 20
)

// contents is the blobs at a location, and the manifests among them that an IMAGE argument names.
// Every transport is read through it, so all of them get the same checks.
type contents struct {
	roots []v1.Descriptor
	// open returns a blob's stored bytes, or an ErrCorrupt if there are none.
	open    func(v1.Descriptor) (io.ReadCloser, error)
	release func() error
	// absent reports a platform that is listed but not stored, as docker save allows.
	absent func(v1.Descriptor) bool
	// referrers lists the manifests that may hold a subject's signatures. It is nil for a place that
	// holds none.
	referrers func(subject v1.Hash) ([]v1.Descriptor, error)
	// origin lets a push to the same registry mount blobs instead of uploading them.
	origin name.Reference
	meter  *meter

	manifestsRead int
	jsonRead      int64
}

// images returns the images under the roots whose platform is wanted, and reads nothing of an index's
// other entries. If some are corrupt, it returns the rest beside the error.
func (c *contents) images(wanted func(*v1.Platform) bool) (images []v1.Image, corrupt error) {
	var queue [][]v1.Descriptor // each entry, after the indexes that lead to it
	for _, root := range c.roots {
		queue = append(queue, []v1.Descriptor{root})
	}
	for ; len(queue) > 0; queue = queue[1:] {
		chain := queue[0]
		entry := chain[len(chain)-1]
		if isAttestation(entry) || entry.Platform != nil && !wanted(entry.Platform) || c.absent != nil && c.absent(entry) {
			continue
		}
		children, image, err := c.readManifest(entry)
		if errors.Is(err, ErrCorrupt) {
			corrupt = cmp.Or(corrupt, err)
		} else if err != nil {
			return nil, cmp.Or(corrupt, err)
		}
		for _, child := range children {
			queue = append(queue, append(slices.Clip(chain), child))
		}
		if image != nil && (entry.Platform != nil || wanted(image.config.Platform())) {
			image.chain = chain
			images = append(images, image)
		}
	}
	return images, corrupt
}

// choose returns at least one image: those of the platform, or of every platform if it is nil,
// that keep accepts.
func (c *contents) choose(platform *v1.Platform, keep func(v1.Platform) error) ([]v1.Image, error) {
	var others []string
	var refusal error
	images, err := c.images(func(have *v1.Platform) bool {
		if have == nil {
			have = &v1.Platform{}
		} else if platform != nil && !samePlatform(*have, *platform) {
			others = append(others, have.String())
			return false
		}
		err := keep(*have)
		refusal = cmp.Or(refusal, err)
		return err == nil
	})
	switch {
	case err != nil:
		return nil, err
	case len(images) > 0:
		return images, nil
	case refusal != nil:
		return nil, refusal
	case len(others) > 0:
		return nil, fmt.Errorf("it has no %s image, only %q", platform, others)
	}
	return nil, errNoImage
}

var errNoImage = errors.New("it holds no container image")

// isAttestation reports whether an entry is an attestation, by its platform alone. An annotation
// that says so wouldn't stop an engine from running the entry.
func isAttestation(entry v1.Descriptor) bool {
	return entry.Platform != nil && entry.Platform.OS == "unknown" && entry.Platform.Architecture == "unknown"
}

// isArtifact reports whether a manifest is a signature or the like. Engines run images with unusual
// config types, so any manifest with a file-system layer is checked as an image.
func isArtifact(manifest v1.Manifest) bool {
	if slices.ContainsFunc(manifest.Layers, func(layer v1.Descriptor) bool { return strings.Contains(string(layer.MediaType), "tar") }) {
		return false
	}
	// cosign 2 gave its signatures and attestations an image's config.
	return !manifest.Config.MediaType.IsConfig() || len(manifest.Layers) > 0 && !slices.ContainsFunc(manifest.Layers, func(layer v1.Descriptor) bool {
		return layer.MediaType != simpleSigningType && layer.MediaType != envelopeType
	})
}

func samePlatform(have, want v1.Platform) bool {
	return have.OS == want.OS && have.Architecture == want.Architecture &&
		(have.Variant == "" || want.Variant == "" || have.Variant == want.Variant)
}

// readManifest returns an index's entries, or an image, or neither for an artifact such as a
// signature.
func (c *contents) readManifest(entry v1.Descriptor) ([]v1.Descriptor, *storedImage, error) {
	c.manifestsRead++
	if c.manifestsRead > maxManifests {
		return nil, nil, fmt.Errorf("it has more than the limit of %d manifests", maxManifests)
	}
	if entry.MediaType == types.DockerManifestSchema1 || entry.MediaType == types.DockerManifestSchema1Signed {
		return nil, nil, errors.New("it has a schema 1 manifest; convert it with skopeo copy --format v2s2")
	}
	var document struct {
		v1.Manifest
		Manifests []v1.Descriptor `json:"manifests"`
	}
	raw, err := c.readJSON("manifest", entry, &document)
	switch {
	case err != nil:
		return nil, nil, err
	case document.Manifests != nil && document.Layers != nil, document.Manifests != nil && entry.MediaType.IsImage():
		return nil, nil, fmt.Errorf("%w: manifest %s is both an index and an image, and engines differ on which they take", ErrCorrupt, entry.Digest)
	case document.Manifests != nil:
		return document.Manifests, nil, nil
	case entry.Platform == nil && isArtifact(document.Manifest):
		return nil, nil, nil
	}
	image := &storedImage{contents: c, descriptor: entry, rawManifest: raw, manifest: &document.Manifest, config: &v1.ConfigFile{}}
	if image.rawConfig, err = c.readJSON("config", document.Config, image.config); err != nil {
		return nil, nil, err
	}
	if layers, ids := len(document.Layers), len(image.config.RootFS.DiffIDs); layers != ids {
		return nil, nil, fmt.Errorf("%w: manifest %s lists %d layers and its config %d; build or copy the image again", ErrCorrupt, entry.Digest, layers, ids)
	}
	if listed := entry.Platform; listed != nil && (listed.OS != image.config.OS || listed.Architecture != image.config.Architecture) {
		return nil, nil, fmt.Errorf("%w: the index lists %s as %q, but its config says %q; build the index again",
			ErrCorrupt, entry.Digest, listed, image.config.OS+"/"+image.config.Architecture)
	}
	return nil, image, nil
}

// readJSON reads a blob, checks it against its descriptor and decodes it.
func (c *contents) readJSON(what string, entry v1.Descriptor, out any) ([]byte, error) {
	c.jsonRead += max(entry.Size, 0)
	if entry.Size > maxJSON || c.jsonRead > maxJSONTotal {
		return nil, fmt.Errorf("%s %s is past the limit of %d MiB for one JSON document or %d MiB for all", what, entry.Digest, maxJSON>>20, maxJSONTotal>>20)
	}
	data, err := c.readBlob(entry)
	if err != nil {
		return nil, fmt.Errorf("reading the %s: %w", what, err)
	}
	if err := json.Unmarshal(data, out); err != nil {
		return nil, fmt.Errorf("%w: %s %s: %w", ErrCorrupt, what, entry.Digest, err)
	}
	return data, nil
}

// readBlob returns a blob that matches its descriptor, whose size the caller has bounded.
func (c *contents) readBlob(entry v1.Descriptor) ([]byte, error) {
	blob, err := c.open(entry)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	var data bytes.Buffer
	err = copyChecked(&data, blob, entry)
	return data.Bytes(), err
}

// copyChecked copies a blob and fails unless it has its descriptor's size and digest.
func copyChecked(w io.Writer, blob io.Reader, entry v1.Descriptor) error {
	hasher, err := v1.Hasher(entry.Digest.Algorithm)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	size, err := io.Copy(io.MultiWriter(w, hasher), io.LimitReader(blob, entry.Size))
	if err != nil {
		return err
	}
	extra, _ := io.CopyN(io.Discard, blob, 1)
	if size+extra != entry.Size || fmt.Sprintf("%x", hasher.Sum(nil)) != entry.Digest.Hex {
		return errMismatch(entry)
	}
	return nil
}

func errMismatch(entry v1.Descriptor) error {
	return fmt.Errorf("%w: blob %s doesn't match its digest or size; build or copy the image again", ErrCorrupt, entry.Digest)
}

func errMissing(blob string) error {
	return fmt.Errorf("%w: blob %s is missing; build or copy the image again", ErrCorrupt, blob)
}
