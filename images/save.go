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

// Save writes the image as store.Save does. That reads every blob of a layout to mend the damaged
// ones, which would be most of a rebuild's time, so Save leaves alone a layout that holds the image
// and that nothing has touched since it was saved.
func (i Image) Save(ctx context.Context, destination string, progress io.Writer) error {
	dir, err := filepath.Abs(strings.TrimPrefix(destination, "oci:"))
	if err != nil {
		return err
	}
	key := "saved " + dir
	var then string
	if i.cache.Recall(key, &then) {
		if now, err := fingerprint(dir); err == nil && now == then && i.isAt(ctx, destination) {
			return nil
		}
	}
	err = store.Save(ctx, destination, i.Platforms, store.Options{Progress: progress})
	if errors.Is(err, store.ErrCorrupt) {
		return fmt.Errorf("%w; remove the build cache, %s, and run the command again", err, i.cache.Dir())
	}
	if err != nil {
		return err
	}
	if now, err := fingerprint(dir); err == nil {
		_ = i.cache.Remember(key, now) // the image is saved, and the note only spares time
	}
	return nil
}

func (i Image) isAt(ctx context.Context, destination string) bool {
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

// fingerprint changes with any write below dir, as no program can set a file's ctime back.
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
