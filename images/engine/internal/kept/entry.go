package kept

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/images/engine/internal/scratch"
)

const recordFile = "record"

// Entry is a folder of the cache, which nothing removes until it is closed.
type Entry[T any] struct {
	*scratch.Folder
	record[T]
}

// record is stored as a line of JSON, and then the names of the folders.
type record[T any] struct {
	Value T
	Size  int64
	// Stamp sums the ctimes of the folders. A folder's changes when it loses a file, and there are
	// few enough of them to look at on every launch.
	Stamp   int64
	folders string
}

// Entries are those of one Get.
type Entries[T any] []*Entry[T]

// Close releases the entries.
func (entries Entries[T]) Close() {
	for _, e := range entries {
		_ = e.Close()
	}
}

// Paths returns the entries' folders.
func (entries Entries[T]) Paths() []string {
	var paths []string
	for _, e := range entries {
		paths = append(paths, e.Path)
	}
	return paths
}

// Damaged reports whether an entry has lost files.
func (entries Entries[T]) Damaged() bool {
	return slices.ContainsFunc(entries, func(e *Entry[T]) bool { return !e.whole() })
}

// Invalidate makes the next Get fill the entry again.
func (e *Entry[T]) Invalidate() { _ = unix.Unlinkat(int(e.Lock.Fd()), recordFile, 0) }

func (e *Entry[T]) whole() bool { return e.stamp() == e.Stamp }

func (e *Entry[T]) stamp() (sum int64) {
	var stat unix.Stat_t
	dir := int(e.Lock.Fd())
	for name := range strings.SplitSeq(e.folders, "\x00") {
		if name != "" && unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
			sum += stat.Ctim.Nano()
		}
	}
	return sum
}

func (e *Entry[T]) writeRecord() error {
	var names strings.Builder
	// An ordinary user can't list some folders of subordinate IDs, and can't delete in them either.
	_ = filepath.WalkDir(e.Path, func(path string, found fs.DirEntry, err error) error {
		if err == nil && found.IsDir() && path != e.Path {
			names.WriteString(path[len(e.Path)+1:] + "\x00")
		}
		return nil
	})
	e.folders = names.String()
	e.Stamp = e.stamp()
	line, err := json.Marshal(e.record)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(e.Path, recordFile), append(append(line, '\n'), e.folders...), 0o600)
}

func readRecord[T any](dir string) (r record[T], err error) {
	text, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err != nil {
		return r, err
	}
	line, folders, _ := bytes.Cut(text, []byte("\n"))
	r.folders = string(folders)
	return r, json.Unmarshal(line, &r)
}
