package store

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/atomicwriter"
	"golang.org/x/sync/errgroup"
)

// stagingFolder holds new blobs until all of them are complete. One Save at a time locks a layout,
// so whatever is found here was left by one that was killed.
const stagingFolder = ".imgtool-staging"

// saveLayout replaces one tag of a layout and keeps the others.
func saveLayout(ctx context.Context, loc location, images []v1.Image, referrers []referrer, trustBlobs bool, progress *meter) (err error) {
	root, blobs, err := flatten(images, loc.tag)
	if err != nil {
		return err
	}
	if !exists(loc.path) {
		defer func() {
			if err != nil {
				_ = os.Remove(loc.path) // stays if another Save has filled it meanwhile
			}
		}()
	}
	if err := os.MkdirAll(loc.path, 0o755); err != nil {
		return err
	}
	return editLayout(ctx, loc.path, withReferrers(blobs, referrers), trustBlobs, progress, func(entries []v1.Descriptor) []v1.Descriptor {
		signed, only := len(referrers) > 0, len(entries) == 1
		entries = append(slices.DeleteFunc(entries, func(entry v1.Descriptor) bool {
			signed = signed || entry.Digest == root.Digest && entry.Annotations[kindKey] != ""
			tag := entry.Annotations[refNameKey]
			// A layout's one untagged image is what DIR alone means, so saving to DIR replaces it.
			return tag == root.Annotations[refNameKey] || tag == "" && loc.tag == "" && only
		}), root)
		if signed {
			markSigned(entries, len(entries)-1)
		}
		return entries
	})
}

// attachToLayout adds the referrers of the image or index that root names.
func attachToLayout(ctx context.Context, dir string, root v1.Hash, referrers []referrer) error {
	return editLayout(ctx, dir, withReferrers(nil, referrers), false, nil, func(entries []v1.Descriptor) []v1.Descriptor {
		if at := slices.IndexFunc(entries, func(entry v1.Descriptor) bool { return entry.Digest == root }); at >= 0 {
			markSigned(entries, at)
		}
		return entries
	})
}

// editLayout adds blobs to a layout, and then replaces the entries of its index.json.
func editLayout(ctx context.Context, dir string, blobs []blob, trustBlobs bool, progress *meter, edit func([]v1.Descriptor) []v1.Descriptor) error {
	lock := lockFolder(dir)
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		return err
	}
	defer lock.Close()

	index, err := existingIndex(dir)
	if err != nil {
		return err
	}
	if trustBlobs {
		blobs = slices.DeleteFunc(blobs, func(b blob) bool { return exists(filepath.Join(dir, blobPath(b.Digest))) })
	}
	if err := addBlobs(dir, blobs, progress); err != nil {
		return err
	}
	before := slices.Clone(index.Manifests)
	index.Manifests = edit(index.Manifests)
	data, err := json.Marshal(index)
	if err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(filepath.Join(dir, indexFile), data, 0o644); err != nil {
		return err
	}
	removeReplaced(dir, before, index.Manifests)
	return nil
}

func existingIndex(dir string) (v1.IndexManifest, error) {
	index := newIndex()
	if err := folderFiles(dir).decode(indexFile, &index); !errors.Is(err, fs.ErrNotExist) && exists(filepath.Join(dir, layoutFile)) {
		return index, err
	}
	entries, err := os.ReadDir(dir)
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return !slices.Contains([]string{stagingFolder, layoutFile, "blobs", "lost+found"}, entry.Name())
	}) {
		return index, errors.New("the folder holds other files and is no OCI layout; name a new or empty folder")
	}
	return index, err
}

func addBlobs(dir string, blobs []blob, progress *meter) error {
	staging := filepath.Join(dir, stagingFolder)
	defer os.RemoveAll(staging)
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o700)); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(4)
	for _, b := range blobs {
		group.Go(func() error {
			if hasIntactBlob(dir, b.Descriptor) {
				return nil
			}
			return writeFile(filepath.Join(staging, b.Digest.Hex), func(w io.Writer) error { return b.copyTo(w, progress) })
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(filepath.Join(dir, layoutFile), []byte(layoutMarker), 0o644); err != nil {
		return err
	}
	for _, b := range blobs {
		staged, final := filepath.Join(staging, b.Digest.Hex), filepath.Join(dir, blobPath(b.Digest))
		if !exists(staged) {
			continue
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(final), 0o755), os.Rename(staged, final)); err != nil {
			return err
		}
	}
	return nil
}

// hasIntactBlob reports whether a layout has a blob. It hashes the content, so that saving again
// repairs a damaged layout.
func hasIntactBlob(dir string, entry v1.Descriptor) bool {
	stored, err := folderFiles(dir).blob(entry)
	if err != nil {
		return false
	}
	defer stored.Close()
	return copyChecked(io.Discard, stored, entry) == nil
}

// removeReplaced deletes the blobs that only the replaced image and its referrers used. The image is
// already saved, so on any error it leaves them.
func removeReplaced(dir string, before, after []v1.Descriptor) {
	inUse := lockFolder(filepath.Join(dir, "blobs"))
	if free, _ := inUse.TryLock(); !free {
		return
	}
	defer inUse.Close()
	old, kept := map[v1.Hash]bool{}, map[v1.Hash]bool{}
	_ = markReachable(folderFiles(dir), before, old)
	if markReachable(folderFiles(dir), after, kept) != nil {
		return
	}
	for subject, referrers := range scanReferrers(folderFiles(dir), folderBlobs(dir)) {
		reached := kept
		if old[subject] && !kept[subject] {
			reached = old
		}
		if markReachable(folderFiles(dir), referrers, reached) != nil {
			return
		}
	}
	for digest := range old {
		if !kept[digest] && digest.Hex != "" {
			_ = os.Remove(filepath.Join(dir, blobPath(digest)))
		}
	}
}

// markReachable marks the manifests and every blob that they name.
func markReachable(layoutFiles files, manifests []v1.Descriptor, reached map[v1.Hash]bool) error {
	for _, entry := range manifests {
		if reached[entry.Digest] {
			continue
		}
		reached[entry.Digest] = true
		var document struct {
			Config            v1.Descriptor
			Layers, Manifests []v1.Descriptor
		}
		if err := layoutFiles.decode(blobPath(entry.Digest), &document); err != nil {
			return err
		}
		if err := markReachable(layoutFiles, document.Manifests, reached); err != nil {
			return err
		}
		for _, named := range append(document.Layers, document.Config) {
			reached[named.Digest] = true
		}
	}
	return nil
}
