package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/internal/userdirs"
)

const bookmarkVersion = 1

// bookmark is what this machine keeps of a named run: where it is, and how much of its log is here. The
// cluster has all the rest.
type bookmark struct {
	Version int `json:"version"`
	Cluster
	Name string `json:"name"`
	// UID is that of the run's Job, and names the bookmark's file.
	UID string `json:"uid"`
	// Audit is the file of --audit.
	Audit string `json:"audit,omitempty"`
	// Records counts those of the keeper's records that were brought back. Ended is set once the end is recorded.
	Records uint64 `json:"records"`
	Ended   bool   `json:"ended,omitempty"`
}

func bookmarkFolder() (string, error) { return userdirs.State("cluster-runs") }

func (b bookmark) path() (string, error) {
	folder, err := bookmarkFolder()
	return filepath.Join(folder, filepath.Base(b.UID)+".json"), err
}

func readBookmark(path string) (b bookmark, err error) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &b)
	}
	if err == nil && (b.Version < 1 || b.Version > bookmarkVersion) {
		err = fmt.Errorf("its version is %d; upgrade imgtool", b.Version)
	}
	if err != nil {
		return b, fmt.Errorf("reading %s: %w", path, err)
	}
	return b, nil
}

// bookmarks returns those that can be read, and the others' errors.
func bookmarks() (all []bookmark, err error) {
	folder, err := bookmarkFolder()
	names, _ := fs.Glob(os.DirFS(folder), "*.json")
	for _, name := range names {
		if b, failure := readBookmark(filepath.Join(folder, name)); failure == nil {
			all = append(all, b)
		} else if !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return all, err
}

func (b bookmark) write(path string) error {
	b.Version = bookmarkVersion
	text, _ := json.MarshalIndent(b, "", "  ") // it has only strings, numbers and booleans
	return atomicwriter.WriteFile(path, append(text, '\n'), 0o600)
}

// locked calls use with the bookmark's path. Several commands may bring a named run's records back at once,
// so they take turns.
func (b bookmark) locked(use func(path string) error) error {
	path, err := b.path()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	lock, err := cache.Lock(filepath.Dir(path), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	return use(path)
}

// bookmark makes the log a named run's, and stores the bookmark unless there is one.
func (l *log) bookmark(b bookmark) error {
	l.mark = b
	return b.locked(func(path string) error {
		if _, err := readBookmark(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return b.write(path)
	})
}

// update changes the bookmark. Once the run has been removed, it does nothing.
func (l *log) update(change func(*bookmark) error) error {
	if l.mark.UID == "" {
		return change(&l.mark)
	}
	return l.mark.locked(func(path string) error {
		b, err := readBookmark(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if err := change(&b); err != nil {
			return err
		}
		return b.write(path)
	})
}

func (l *log) forget() error {
	if l.mark.UID == "" {
		return nil
	}
	return l.mark.locked(os.RemoveAll)
}
