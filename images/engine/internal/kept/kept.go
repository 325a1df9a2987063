// Package kept is a bounded cache of folders that several processes share. An entry that has lost
// files is made again.
package kept

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/imgtool/imgtool/images/engine/internal/scratch"
)

const maxBytes = 16 << 30

// Cache is a folder that only its owner can enter, since images hold setuid files and devices. It
// keeps the entries in use, and the most recently used ones up to a number and to 16 GiB. Each has a
// value of type T.
type Cache[T any] struct {
	Scratch *scratch.Dir
	// Flush, if set, writes new entries to disk, so that a power cut can't leave half of one.
	Flush func(folder *os.File) error
	// Changed, if set, is called after entries have come or gone, while no other process adds any.
	Changed func(context.Context) error

	dir        string
	maxEntries int
}

// Fill makes the entry that follows those before it, in the empty folder dir.
type Fill[T any] func(dir string, before Entries[T]) (value T, size int64, err error)

// Open makes or opens a cache. remove deletes a folder whose files may belong to other IDs.
func Open[T any](dir string, maxEntries int, remove func(dir string) error) (*Cache[T], error) {
	folders, err := scratch.Open(dir, remove)
	if err != nil {
		return nil, err
	}
	c := &Cache[T]{Scratch: folders, dir: filepath.Join(dir, "kept"), maxEntries: maxEntries}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, fmt.Errorf("opening the cache: %w", err)
	}
	return c, nil
}

// Get returns an entry for each key, after filling those that are missing or damaged.
func (c *Cache[T]) Get(ctx context.Context, keys []string, fill Fill[T]) (Entries[T], error) {
	var entries Entries[T]
	for _, key := range keys {
		if e := c.use(key); e != nil {
			entries = append(entries, e)
		}
	}
	if len(entries) == len(keys) {
		return entries, nil
	}
	defer entries.Close()
	// One process fills at a time, so that two that want the same entry make it once.
	lock, err := c.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	all, err := c.complete(keys, fill)
	if err != nil {
		all.Close()
		c.Scratch.Sweep()
		return nil, err
	}
	_ = c.evict(ctx, c.maxEntries) // the next one tries again
	return all, nil
}

// Clear removes every entry that is not in use.
func (c *Cache[T]) Clear(ctx context.Context) error {
	lock, err := c.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	return c.evict(ctx, 0)
}

// Values returns the value of every entry.
func (c *Cache[T]) Values() []T {
	var values []T
	folders, _ := os.ReadDir(c.dir)
	for _, folder := range folders {
		if r, err := readRecord[T](filepath.Join(c.dir, folder.Name())); err == nil {
			values = append(values, r.Value)
		}
	}
	return values
}

func (c *Cache[T]) lock(ctx context.Context) (*flock.Flock, error) {
	lock := flock.New(c.dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, fmt.Errorf("waiting for the cache: %w", err)
	}
	return lock, nil
}

// use returns nil unless the entry is there and whole.
func (c *Cache[T]) use(key string) *Entry[T] {
	folder, err := scratch.Hold(filepath.Join(c.dir, key))
	if err != nil {
		return nil
	}
	e := &Entry[T]{Folder: folder}
	if e.record, err = readRecord[T](e.Path); err != nil || !e.whole() {
		_ = e.Close()
		return nil
	}
	_ = os.Chtimes(e.Path, time.Time{}, time.Now()) // only the order of eviction rests on it
	return e
}

// complete returns what it holds even after an error.
func (c *Cache[T]) complete(keys []string, fill Fill[T]) (entries Entries[T], err error) {
	var added []int
	for i, key := range keys {
		if e := c.use(key); e != nil {
			entries = append(entries, e)
			continue
		}
		e := &Entry[T]{}
		if e.Folder, err = c.Scratch.New(); err != nil {
			return entries, err
		}
		entries, added = append(entries, e), append(added, i)
		if e.Value, e.Size, err = fill(e.Path, entries[:i]); err != nil {
			return entries, err
		}
		if err := e.writeRecord(); err != nil {
			return entries, err
		}
	}
	if c.Flush != nil && added != nil {
		if err := c.Flush(entries[0].Lock); err != nil {
			return entries, err
		}
	}
	for _, i := range added {
		path := filepath.Join(c.dir, keys[i])
		c.Scratch.Take(path) // a damaged one, which another process may still hold
		if err := os.Rename(entries[i].Path, path); err != nil {
			return entries, err
		}
		entries[i].Path = path
	}
	return entries, nil
}

func (c *Cache[T]) evict(ctx context.Context, maxEntries int) error {
	listed, _ := os.ReadDir(c.dir)
	var folders []fs.FileInfo
	for _, folder := range listed {
		if info, err := folder.Info(); err == nil {
			folders = append(folders, info)
		}
	}
	slices.SortFunc(folders, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for i, folder := range folders {
		path := filepath.Join(c.dir, folder.Name())
		r, err := readRecord[T](path)
		total += r.Size
		if err != nil || i >= maxEntries || total > maxBytes {
			c.Scratch.Discard(path)
		}
	}
	c.Scratch.Sweep()
	if c.Changed == nil {
		return nil
	}
	return c.Changed(ctx)
}
