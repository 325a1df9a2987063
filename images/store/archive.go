package store

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/dockerarchive"
)

func openArchive(ctx context.Context, loc location) (*contents, error) {
	archive, err := openTar(ctx, loc.path)
	if err != nil {
		return nil, err
	}
	return archiveContents(archive, loc.tag)
}

// archiveContents reads an archive and takes ownership of its file. It detects the format from the
// members, whatever prefix the user wrote.
func archiveContents(archive *tarFile, tag string) (*contents, error) {
	var found *contents
	var err error
	switch oci, docker := archive.has(indexFile), archive.has(dockerarchive.ManifestFile); {
	case oci && docker:
		found, err = dualContents(archive, tag)
	case oci:
		found, err = layoutContents(archive.open, archive.sizes, tag)
	case docker:
		found, err = dockerContents(archive, tag)
	default:
		err = errors.New("the archive has neither index.json nor manifest.json, so it is cut short or holds no image; write it with docker save, not docker export")
	}
	if err != nil {
		return nil, errors.Join(err, archive.file.Close())
	}
	found.release = archive.file.Close
	return found, nil
}

// dualContents reads what Docker 25 and later save: an OCI layout that also has a manifest.json.
// Some engines load by one and some by the other, so both must name the same image.
func dualContents(archive *tarFile, tag string) (*contents, error) {
	found, err := layoutContents(archive.open, archive.sizes, tag)
	if err != nil {
		return nil, err
	}
	found.absent = func(entry v1.Descriptor) bool { return entry.Platform != nil && !archive.has(blobPath(entry.Digest)) }
	// A corrupt platform matters only if manifest.json names it, or if the caller goes on to ask for it.
	images, unread := found.images(func(*v1.Platform) bool { return true })
	found.manifestsRead, found.jsonRead = 0, 0
	saved, err := readDockerManifest(archive)
	if err != nil {
		return nil, err
	}
	for _, entry := range saved {
		if tag != "" && !entry.hasTag(tag) {
			continue
		}
		config, err := entry.config(archive)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(images, func(image v1.Image) bool {
			digest, err := image.ConfigName()
			return err == nil && digest == blobOf("", config).Digest
		}) {
			return nil, cmp.Or(unread, fmt.Errorf("%w: its manifest.json and index.json name different images; save it again", ErrCorrupt))
		}
	}
	return found, nil
}

func writeOCIArchive(w io.Writer, tag string, images []v1.Image, referrers []referrer, progress *meter) error {
	root, blobs, err := flatten(images, tag)
	if err != nil {
		return err
	}
	blobs = withReferrers(blobs, referrers)
	out := tar.NewWriter(w)
	if err := addMember(out, layoutFile, blobOf("", []byte(layoutMarker)), progress); err != nil {
		return err
	}
	// skopeo gives root a folder that an archive only implies, which fails for an ordinary user.
	folders := []string{"blobs/"}
	for _, b := range blobs {
		folders = append(folders, "blobs/"+b.Digest.Algorithm+"/")
	}
	slices.Sort(folders)
	for _, folder := range slices.Compact(folders) {
		if err := out.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: folder, Mode: 0o755, ModTime: time.Unix(0, 0)}); err != nil {
			return err
		}
	}
	for _, b := range blobs {
		if err := addMember(out, blobPath(b.Digest), b, progress); err != nil {
			return err
		}
	}
	index := newIndex()
	index.Manifests = []v1.Descriptor{root}
	if len(referrers) > 0 {
		markSigned(index.Manifests, 0)
	}
	data, err := json.Marshal(index)
	if err != nil {
		return err
	}
	// The index comes last, so that an archive that is cut short has none.
	if err := addMember(out, indexFile, blobOf("", data), nil); err != nil {
		return err
	}
	return out.Close()
}

func addMember(out *tar.Writer, name string, b blob, progress *meter) error {
	if err := out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: b.Size, Mode: 0o644, ModTime: time.Unix(0, 0)}); err != nil {
		return err
	}
	return b.copyTo(out, progress)
}
