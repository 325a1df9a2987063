package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	indexFile = "index.json"
	// The annotations in which the OCI layout and containerd name an image.
	refNameKey   = "org.opencontainers.image.ref.name"
	imageNameKey = "io.containerd.image.name"
	lockRetry    = 20 * time.Millisecond
)

// files opens a file of a layout, in a folder or in an archive.
type files func(name string) (io.ReadCloser, error)

func folderFiles(dir string) files {
	return func(name string) (io.ReadCloser, error) {
		// Opening a FIFO would wait for ever.
		full := filepath.Join(dir, name)
		if info, err := os.Stat(full); err == nil && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is not a regular file", full)
		}
		return os.Open(full)
	}
}

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func (f files) blob(entry v1.Descriptor) (io.ReadCloser, error) {
	if entry.Digest.Hex == "" {
		return nil, errMissing("with no digest")
	}
	blob, err := f(blobPath(entry.Digest))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errMissing(entry.Digest.String())
	}
	return blob, err
}

// read returns a JSON file that no digest names.
func (f files) read(name string) ([]byte, error) {
	file, err := f(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxJSON+1))
	if len(data) > maxJSON {
		return nil, fmt.Errorf("%q is past the limit of %d MiB for one JSON document", name, maxJSON>>20)
	}
	return data, err
}

func (f files) decode(name string, out any) error {
	data, err := f.read(name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, out); err != nil {
		return fmt.Errorf("reading %s: %w; build or copy the image again", name, err)
	}
	return nil
}

func lockFolder(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }

func openLayout(ctx context.Context, loc location) (*contents, error) {
	switch info, err := os.Stat(loc.path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errors.New("no such file or folder; for an image in a registry write docker://REF")
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, errors.New("it is a file, not an OCI layout; write oci-archive:FILE or docker-archive:FILE")
	case !exists(filepath.Join(loc.path, indexFile)):
		return nil, errors.New("the folder is no OCI layout: it has no index.json")
	}
	// While this lock is held, a Save to the layout keeps the blobs that it replaces. Where the
	// file system can't lock, a lost blob is still only reported as missing.
	inUse := lockFolder(filepath.Join(loc.path, "blobs"))
	_, _ = inUse.TryRLockContext(ctx, lockRetry)
	found, err := layoutContents(folderFiles(loc.path), folderBlobs(loc.path), loc.tag)
	if err != nil {
		return nil, errors.Join(err, inUse.Close())
	}
	found.release = inUse.Close
	return found, nil
}

func layoutContents(layoutFiles files, list blobSizes, tag string) (*contents, error) {
	var index v1.IndexManifest
	if err := layoutFiles.decode(indexFile, &index); err != nil {
		return nil, err
	}
	found := &contents{open: layoutFiles.blob}
	scan := sync.OnceValue(func() map[v1.Hash][]v1.Descriptor { return scanReferrers(layoutFiles, list) })
	simple := slices.DeleteFunc(slices.Clone(index.Manifests), func(entry v1.Descriptor) bool { return entry.Annotations[kindKey] != kindSignatures })
	found.referrers = func(subject v1.Hash) ([]v1.Descriptor, error) { return slices.Concat(scan()[subject], simple), nil }
	var tags []string
	for _, entry := range index.Manifests {
		own := entry.Annotations[refNameKey]
		if own != "" && !slices.Contains(tags, own) {
			tags = append(tags, own)
		}
		chosen := tag == "" || sameName(own, tag) || sameName(entry.Annotations[imageNameKey], tag)
		if chosen && !slices.ContainsFunc(found.roots, func(root v1.Descriptor) bool { return root.Digest == entry.Digest }) {
			found.roots = append(found.roots, entry)
		}
		if len(found.roots) > maxManifests || len(tags) > 100*maxManifests {
			return nil, fmt.Errorf("it has more than the limit of %d manifests", maxManifests)
		}
	}
	if tag == "" && len(tags) > 1 && len(found.roots) > 1 || tag != "" && len(found.roots) == 0 {
		return nil, errChoose(tag, tags)
	}
	return found, nil
}

// sameName reports whether a stored name is the tag, ends with it, or is its fully qualified form.
func sameName(stored, tag string) bool {
	if stored == tag || strings.HasSuffix(stored, ":"+tag) {
		return true
	}
	a, errA := name.NewTag(stored)
	b, errB := name.NewTag(tag)
	return errA == nil && errB == nil && strings.Contains(stored, ":") && a.Name() == b.Name()
}

func errChoose(tag string, tags []string) error {
	tags = tags[:min(len(tags), 20)]
	if tag == "" {
		return fmt.Errorf("it holds several images; add :TAG to choose among %q", tags)
	}
	return fmt.Errorf("it has no image %q; its tags are %q", tag, tags)
}
