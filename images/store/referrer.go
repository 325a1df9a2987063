package store

import (
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/imgtool/imgtool/internal/signing"
)

// cosign save marks the entries of a layout's index.json with kindKey, and cosign finds them by it.
const (
	kindKey        = "kind"
	kindImage      = "dev.cosignproject.cosign/image"
	kindIndex      = "dev.cosignproject.cosign/imageIndex"
	kindSignatures = "dev.cosignproject.cosign/sigs"
)

// maxReferrer is the size up to which a layout's blob is read to see whether it is a referrer.
const maxReferrer = 64 << 10

// referrer is a manifest that attaches a Sigstore bundle to its subject, an image or an index.
type referrer struct {
	manifest, bundle []byte
}

const (
	emptyType = "application/vnd.oci.empty.v1+json"
	emptyJSON = "{}"
)

func newReferrer(subject v1.Descriptor, predicateType string, bundle []byte) (referrer, error) {
	manifest, err := json.Marshal(v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, ArtifactType: signing.BundleType,
		Config:      blobOf(emptyType, []byte(emptyJSON)).Descriptor,
		Layers:      []v1.Descriptor{blobOf(signing.BundleType, bundle).Descriptor},
		Subject:     &v1.Descriptor{MediaType: subject.MediaType, Digest: subject.Digest, Size: subject.Size},
		Annotations: map[string]string{"dev.sigstore.bundle.content": "dsse-envelope", "dev.sigstore.bundle.predicateType": predicateType},
	})
	return referrer{manifest, bundle}, err
}

// RawManifest and MediaType make a referrer a remote.Taggable.
func (r referrer) RawManifest() ([]byte, error)        { return r.manifest, nil }
func (r referrer) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }

// withReferrers returns a layout's blobs with the referrers' added, once each. As in a layout from
// cosign save, index.json doesn't list them: skopeo and Podman open oci:DIR only if it has one entry.
func withReferrers(blobs []blob, referrers []referrer) []blob {
	for _, r := range referrers {
		blobs = addOnce(blobs, blobOf("", []byte(emptyJSON)), blobOf("", r.bundle), blobOf("", r.manifest))
	}
	return blobs
}

// markSigned makes an entry of index.json the one that cosign verify --local-image checks.
func markSigned(entries []v1.Descriptor, at int) {
	for _, entry := range entries {
		if slices.Contains([]string{kindImage, kindIndex}, entry.Annotations[kindKey]) {
			delete(entry.Annotations, kindKey)
		}
	}
	signed := &entries[at]
	if signed.Annotations == nil {
		signed.Annotations = map[string]string{}
	}
	signed.Annotations[kindKey] = kindImage
	if signed.MediaType.IsIndex() {
		signed.Annotations[kindKey] = kindIndex
	}
}

// blobSizes lists a layout's files by name, with their sizes.
type blobSizes func() map[string]int64

// folderBlobs leaves out what it can't read, so at worst a signature is not found.
func folderBlobs(dir string) blobSizes {
	return func() map[string]int64 {
		sizes := map[string]int64{}
		entries, _ := os.ReadDir(filepath.Join(dir, "blobs", "sha256"))
		for _, entry := range entries {
			name := path.Join("blobs", "sha256", entry.Name())
			if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
				sizes[name] = info.Size()
			}
		}
		return sizes
	}
}

// scanReferrers returns the manifests among a layout's blobs that have a subject, by that subject.
func scanReferrers(layoutFiles files, list blobSizes) map[v1.Hash][]v1.Descriptor {
	bySubject := map[v1.Hash][]v1.Descriptor{}
	for name, size := range list() {
		digest, named := digestInName(name)
		var manifest struct{ Subject *v1.Descriptor }
		if named && size <= maxReferrer && layoutFiles.decode(name, &manifest) == nil && manifest.Subject != nil {
			entry := v1.Descriptor{MediaType: types.OCIManifestSchema1, Digest: digest, Size: size}
			bySubject[manifest.Subject.Digest] = append(bySubject[manifest.Subject.Digest], entry)
		}
	}
	return bySubject
}
