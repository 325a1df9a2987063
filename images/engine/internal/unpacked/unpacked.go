// Package unpacked keeps a bounded cache of unpacked images that several processes share. A folder
// in use carries a lock, so whatever a killed process left behind can be told apart and removed.
package unpacked

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// The cache keeps the most recently used images, and those in use, within both bounds.
const (
	maxImages = 8
	maxBytes  = 16 << 30
)

// Cache is a folder that only its owner can enter, since images hold setuid files and devices.
type Cache struct {
	images, scratch string
	remove          func(dir string) error
}

// Folder is safe from removal until it is closed.
type Folder struct {
	Path string
	lock *os.File
}

// Close gives the folder up.
func (f *Folder) Close() error { return f.lock.Close() }

// Open makes or opens a cache. remove deletes a folder whose files may belong to other IDs.
func Open(dir string, remove func(dir string) error) (*Cache, error) {
	c := &Cache{filepath.Join(dir, "images"), filepath.Join(dir, "scratch"), remove}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("opening the cache: %w; set XDG_CACHE_HOME to a writable folder", err)
	}
	info, err := os.Stat(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the cache: %w", err)
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("the cache %s belongs to another user; set XDG_CACHE_HOME to a folder of your own", dir)
	}
	if err := errors.Join(os.Chmod(dir, 0o700), os.MkdirAll(c.images, 0o700), os.MkdirAll(c.scratch, 0o700)); err != nil {
		return nil, fmt.Errorf("opening the cache: %w", err)
	}
	c.sweep()
	return c, nil
}

// Get returns the folder for key. If there is none, fill writes one and returns its size.
func (c *Cache) Get(ctx context.Context, key string, fill func(dir string) (int64, error)) (*Folder, error) {
	path := filepath.Join(c.images, key)
	if folder, err := use(path); !errors.Is(err, fs.ErrNotExist) {
		return folder, err
	}
	// One process fills at a time, so that two that want the same image unpack it once.
	turn := flock.New(c.images + ".lock")
	if _, err := turn.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, fmt.Errorf("waiting for the cache: %w", err)
	}
	defer turn.Close()
	if folder, err := use(path); !errors.Is(err, fs.ErrNotExist) {
		return folder, err
	}
	folder, err := c.Scratch()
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
		c.sweep()
		return nil, err
	}
	folder.Path = path
	c.evict()
	return folder, nil
}

// Scratch returns an empty folder. If its user doesn't remove it, the next Open after Close does.
func (c *Cache) Scratch() (*Folder, error) {
	for {
		path := filepath.Join(c.scratch, rand.Text())
		if err := os.Mkdir(path, 0o700); err != nil {
			return nil, fmt.Errorf("making a scratch folder: %w", err)
		}
		// Another process may sweep it away before it is locked.
		if folder, err := hold(path, syscall.LOCK_SH); !errors.Is(err, fs.ErrNotExist) {
			return folder, err
		}
	}
}

func use(path string) (*Folder, error) {
	folder, err := hold(path, syscall.LOCK_SH)
	if err == nil {
		_ = os.Chtimes(path, time.Time{}, time.Now()) // only the order of eviction rests on it
	}
	return folder, err
}

// hold locks a folder, and gives fs.ErrNotExist if it went away while the lock was awaited.
func hold(path string, how int) (*Folder, error) {
	lock, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(lock.Fd()), how); err == nil {
		locked, _ := lock.Stat()
		if current, _ := os.Stat(path); os.SameFile(locked, current) {
			return &Folder{path, lock}, nil
		}
		err = fs.ErrNotExist
	}
	_ = lock.Close()
	return nil, fmt.Errorf("locking %s: %w", path, err)
}

// sweep removes the scratch folders that nobody holds. What it can't remove waits for the next one.
func (c *Cache) sweep() {
	entries, _ := os.ReadDir(c.scratch)
	for _, entry := range entries {
		if folder, err := hold(filepath.Join(c.scratch, entry.Name()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			_ = c.remove(folder.Path)
			_ = folder.Close()
		}
	}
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
		if total += size; i < maxImages && total <= maxBytes {
			continue
		}
		if folder, err := hold(path, syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			// Moved first, so that a half-removed image is never taken for a whole one.
			_ = os.Rename(path, filepath.Join(c.scratch, rand.Text()))
			_ = folder.Close()
		}
	}
	c.sweep()
}
