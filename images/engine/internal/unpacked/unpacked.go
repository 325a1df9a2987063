// Package unpacked keeps a bounded cache of unpacked images that several processes share.
package unpacked

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/gofrs/flock"

	"github.com/imgtool/imgtool/images/engine/internal/scratch"
)

// The cache keeps the most recently used images, and those in use, within both bounds.
const (
	maxImages = 8
	maxBytes  = 16 << 30
)

// Cache is a folder that only its owner can enter, since images hold setuid files and devices.
type Cache struct {
	Scratch *scratch.Dir
	images  string
}

// Open makes or opens a cache. remove deletes a folder whose files may belong to other IDs.
func Open(dir string, remove func(dir string) error) (*Cache, error) {
	folders, err := scratch.Open(dir, remove)
	if err != nil {
		return nil, err
	}
	c := &Cache{folders, filepath.Join(dir, "images")}
	if err := os.MkdirAll(c.images, 0o700); err != nil {
		return nil, fmt.Errorf("opening the cache: %w", err)
	}
	return c, nil
}

// Get returns the folder for key. If there is none, fill writes one and returns its size.
func (c *Cache) Get(ctx context.Context, key string, fill func(dir string) (int64, error)) (*scratch.Folder, error) {
	path := filepath.Join(c.images, key)
	if folder, err := use(path); !errors.Is(err, fs.ErrNotExist) {
		return folder, err
	}
	// One process fills at a time, so that two that want the same image unpack it once.
	fillLock := flock.New(c.images + ".lock")
	if _, err := fillLock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, fmt.Errorf("waiting for the cache: %w", err)
	}
	defer fillLock.Close()
	if folder, err := use(path); !errors.Is(err, fs.ErrNotExist) {
		return folder, err
	}
	folder, err := c.Scratch.New()
	if err != nil {
		return nil, err
	}
	size, err := fill(folder.Path)
	if err == nil {
		err = os.WriteFile(filepath.Join(folder.Path, "size"), strconv.AppendInt(nil, size, 10), 0o600)
	}
	if err == nil {
		err = os.Rename(folder.Path, path)
	}
	if err != nil {
		_ = folder.Close()
		c.Scratch.Sweep()
		return nil, err
	}
	folder.Path = path
	c.evict()
	return folder, nil
}

func use(path string) (*scratch.Folder, error) {
	folder, err := scratch.Hold(path)
	if err == nil {
		_ = os.Chtimes(path, time.Time{}, time.Now()) // only the order of eviction rests on it
	}
	return folder, err
}

func (c *Cache) evict() {
	entries, _ := os.ReadDir(c.images)
	var images []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			images = append(images, info)
		}
	}
	slices.SortFunc(images, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for i, image := range images {
		path := filepath.Join(c.images, image.Name())
		text, _ := os.ReadFile(filepath.Join(path, "size"))
		size, _ := strconv.ParseInt(string(text), 10, 64)
		total += size
		if i < maxImages && total <= maxBytes {
			continue
		}
		c.Scratch.Discard(path)
	}
	c.Scratch.Sweep()
}
