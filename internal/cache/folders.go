package cache

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// ErrInUse is a folder that a running command has asked Path for.
var ErrInUse = errors.New("a running command uses it")

// held keeps the locked folders open, by path.
var held sync.Map

// hold takes a shared lock on a folder. Whoever uses the folder reports why it can't be made.
func hold(path string) {
	if _, done := held.Load(path); done {
		return
	}
	for os.MkdirAll(path, 0o700) == nil {
		folder, err := Lock(path, syscall.LOCK_SH)
		if err == nil {
			held.Store(path, folder)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return
		}
	}
}

// Lock opens a folder and locks it with flock. It gives fs.ErrNotExist if the folder went away while
// the lock was awaited.
func Lock(path string, how int) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(file.Fd()), how)
	if err == nil {
		locked, _ := file.Stat()
		if current, _ := os.Stat(path); os.SameFile(locked, current) {
			return file, nil
		}
		err = fs.ErrNotExist
	}
	_ = file.Close()
	return nil, fmt.Errorf("locking %s: %w", path, err)
}

// Take renames a top folder of the cache for removal, so that no command finds half of it.
func Take(path string) (renamed string, err error) {
	folder, err := Lock(path, syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return "", ErrInUse
	} else if err != nil {
		return "", err
	}
	defer folder.Close()
	renamed = filepath.Join(filepath.Dir(path), "pruned-"+rand.Text())
	return renamed, os.Rename(path, renamed)
}

// Size returns the bytes of the files below a path, and whether it was allowed to see them all.
func Size(path string) (size int64, complete bool) {
	complete = true
	linked := map[uint64]bool{}
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		complete = complete && !errors.Is(err, fs.ErrPermission)
		if err == nil && info.Mode().IsRegular() {
			if stat := info.Sys().(*syscall.Stat_t); !linked[stat.Ino] {
				size += info.Size()
				if stat.Nlink > 1 {
					linked[stat.Ino] = true
				}
			}
		}
		return nil
	})
	return size, complete
}
