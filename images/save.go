package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/images/store"
)

// Save writes the image as store.Save does, but trusts a layout that has not been written to
// since it was saved. store.Save hashes every blob of a layout to repair the
// damaged ones, which would be most of a rebuild's time.
func (i Image) Save(ctx context.Context, destination string, progress io.Writer) error {
	dir, err := filepath.Abs(strings.TrimPrefix(destination, "oci:"))
	if err != nil {
		return err
	}
	key := "saved " + dir
	var saved string
	untouched := false
	if i.cache.Recall(key, &saved) {
		current, err := fingerprint(dir)
		untouched = err == nil && current == saved
	}
	if untouched && i.isSavedAt(ctx, destination) {
		return nil
	}
	err = store.Save(ctx, destination, i.Platforms, store.Options{Progress: progress, TrustBlobs: untouched})
	if errors.Is(err, store.ErrCorrupt) {
		return fmt.Errorf("%w; remove the build cache, %s, and run the command again", err, i.cache.Dir())
	}
	if err != nil {
		return err
	}
	if current, err := fingerprint(dir); err == nil {
		_ = i.cache.Remember(key, current) // the image is saved, and the note only spares time
	}
	return nil
}

func (i Image) isSavedAt(ctx context.Context, destination string) bool {
	source, err := store.Open(ctx, destination, store.Options{})
	if err != nil {
		return false
	}
	defer source.Close()
	return slices.EqualFunc(i.Platforms, source.Images, func(a, b v1.Image) bool {
		want, errA := a.Digest()
		have, errB := b.Digest()
		return errA == nil && errB == nil && want == have
	})
}

// fingerprint returns a hash that changes with any write below dir. It uses ctime because, unlike
// mtime, no program can set that back.
func fingerprint(dir string) (string, error) {
	sum := sha256.New()
	err := filepath.WalkDir(dir+"/", func(path string, _ fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err == nil {
			err = unix.Stat(path, &stat)
		}
		fmt.Fprintln(sum, path, stat.Ino, stat.Size, stat.Ctim)
		return err
	})
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}
