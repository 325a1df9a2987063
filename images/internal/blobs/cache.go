// Package blobs is the build's cache of compressed layers and whole images, which any number of
// processes share. Files appear in it whole or not at all.
package blobs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/gofrs/flock"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// The cache's folders. The blobs lie as in an OCI layout, which is how BuildKit reads them.
const (
	blobDir    = "blobs/sha256"
	noteDir    = "notes"
	lockDir    = "locks"
	scratchDir = "scratch"
)

// Cache is a folder of blobs, and of notes: small JSON values under a key, such as the blob that a
// piece of work produced.
type Cache struct {
	dir   string
	store content.Store
}

// Open returns the cache in dir, after removing what no build has used for a month.
func Open(dir string) (*Cache, error) {
	c := &Cache{dir: dir}
	for _, sub := range []string{blobDir, noteDir, lockDir, scratchDir} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, fmt.Errorf("making the build cache: %w; set XDG_CACHE_HOME to a folder that you can write", err)
		}
	}
	const day = 24 * time.Hour
	c.prune(blobDir, 30*day)
	c.prune(noteDir, 30*day)
	c.prune(scratchDir, day)
	var err error
	c.store, err = local.NewStore(dir)
	return c, err
}

func (c *Cache) prune(sub string, age time.Duration) {
	entries, _ := os.ReadDir(filepath.Join(c.dir, sub))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > age {
			_ = os.RemoveAll(filepath.Join(c.dir, sub, entry.Name())) // the next build tries again
		}
	}
}

// Dir is the cache's folder.
func (c *Cache) Dir() string { return c.dir }

// Store returns the cache as a content store, from which BuildKit reads images.
func (c *Cache) Store() content.Store { return c.store }

// Scratch makes a folder on the cache's disk, which the caller removes.
func (c *Cache) Scratch() (string, error) {
	return os.MkdirTemp(filepath.Join(c.dir, scratchDir), "")
}

// Lock waits until no other goroutine or process is doing the work that key names.
func (c *Cache) Lock(ctx context.Context, key string) (io.Closer, error) {
	lock := flock.New(c.keyPath(lockDir, key))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("locking the build cache: %w", err)
	}
	return lock, nil
}

func (c *Cache) keyPath(sub, key string) string {
	sum := sha256.Sum256([]byte(key))
	return filepath.Join(c.dir, sub, hex.EncodeToString(sum[:]))
}

func (c *Cache) blobPath(digest v1.Hash) string {
	return filepath.Join(c.dir, blobDir, digest.Hex)
}

// Remember stores a value under a key.
func (c *Cache) Remember(key string, value any) error {
	return c.write(func(w io.Writer) (string, error) {
		return c.keyPath(noteDir, key), json.NewEncoder(w).Encode(value)
	})
}

// Recall reads the value stored under a key, and reports whether there is one.
func (c *Cache) Recall(key string, value any) bool {
	path := c.keyPath(noteDir, key)
	data, err := os.ReadFile(path)
	return err == nil && json.Unmarshal(data, value) == nil && touch(path) == nil
}

// Rename moves a note to another key.
func (c *Cache) Rename(from, to string) error {
	return os.Rename(c.keyPath(noteDir, from), c.keyPath(noteDir, to))
}

// has reports whether a blob is there in full, and keeps it from being pruned.
func (c *Cache) has(blob v1.Descriptor) bool {
	path := c.blobPath(blob.Digest)
	info, err := os.Stat(path)
	return err == nil && info.Size() == blob.Size && touch(path) == nil
}

func touch(path string) error {
	return os.Chtimes(path, time.Time{}, time.Now())
}

// putBlob stores what fill writes under its digest.
func (c *Cache) putBlob(fill func(io.Writer) error) (blob v1.Descriptor, err error) {
	err = c.write(func(w io.Writer) (string, error) {
		sum := newDigester()
		err := fill(io.MultiWriter(w, sum))
		blob = v1.Descriptor{Digest: sum.digest(), Size: sum.size}
		return c.blobPath(blob.Digest), err
	})
	return blob, err
}

// write fills a scratch file and moves it to the path that fill returns.
func (c *Cache) write(fill func(io.Writer) (string, error)) error {
	file, err := os.CreateTemp(filepath.Join(c.dir, scratchDir), "")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	path, err := fill(file)
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
