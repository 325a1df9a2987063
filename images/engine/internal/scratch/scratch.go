// Package scratch hands out temporary folders in a cache that several processes share. A folder in
// use carries a lock, so whatever a killed process left behind can be told apart and removed.
package scratch

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/imgtool/imgtool/internal/cache"
)

// Dir holds scratch folders.
type Dir struct {
	path   string
	remove func(folder string) error
}

// Folder is a folder that no process removes while Lock, or a child's copy of it, is open.
type Folder struct {
	Path string
	Lock *os.File
}

// Close releases the folder.
func (f *Folder) Close() error { return f.Lock.Close() }

// Open returns the scratch folders of a cache, after calling remove on the abandoned ones. It makes
// the cache a folder that only its owner can enter.
func Open(dir string, remove func(folder string) error) (*Dir, error) {
	d := &Dir{filepath.Join(dir, "scratch"), remove}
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
	if err := errors.Join(os.Chmod(dir, 0o700), os.MkdirAll(d.path, 0o700)); err != nil {
		return nil, fmt.Errorf("opening the cache: %w", err)
	}
	d.Sweep()
	return d, nil
}

// New returns an empty folder. If its user doesn't remove it, the next Sweep after Close does.
func (d *Dir) New() (*Folder, error) {
	for {
		path := filepath.Join(d.path, rand.Text())
		if err := os.Mkdir(path, 0o700); err != nil {
			return nil, fmt.Errorf("making a scratch folder: %w", err)
		}
		// Another process may sweep it away before it is locked.
		folder, err := Hold(path)
		if !errors.Is(err, fs.ErrNotExist) {
			return folder, err
		}
	}
}

// Sweep removes the folders that nobody holds. What it can't remove waits for the next sweep.
func (d *Dir) Sweep() {
	entries, _ := os.ReadDir(d.path)
	for _, entry := range entries {
		folder, err := lock(filepath.Join(d.path, entry.Name()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			_ = d.remove(folder.Path)
			_ = folder.Close()
		}
	}
}

// Discard moves a folder here for the next Sweep to remove, unless it is held. Moving it first
// means that a half-removed folder is never taken for a whole one.
func (d *Dir) Discard(path string) {
	folder, err := lock(path, syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		d.Take(path)
		_ = folder.Close()
	}
}

// Take moves a folder here even if it is held. A Sweep removes it once it no longer is.
func (d *Dir) Take(path string) { _ = os.Rename(path, filepath.Join(d.path, rand.Text())) }

// Hold protects a folder from Sweep and Discard. It gives fs.ErrNotExist if the folder went away
// while the lock was awaited.
func Hold(path string) (*Folder, error) { return lock(path, syscall.LOCK_SH) }

func lock(path string, how int) (*Folder, error) {
	file, err := cache.Lock(path, how)
	if err != nil {
		return nil, err
	}
	return &Folder{path, file}, nil
}
