package cache

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Notes names a folder of the cache that holds bytes under keys. A note that is lost or damaged is
// not recalled, and one that nobody has recalled for 30 days is removed.
type Notes string

// Listings holds the lists of files of the layers that run or build has read.
const Listings Notes = "listings"

const maxNoteAge = 30 * 24 * time.Hour

func (n Notes) path(key string) (string, error) {
	return Path(string(n), fmt.Sprintf("%x", sha256.Sum256([]byte(key))))
}

// Recall sets value, a *[]byte, to the note under key, and reports whether there is one.
func (n Notes) Recall(key string, value any) bool {
	path, err := n.path(key)
	if err != nil {
		return false
	}
	stored, _ := os.ReadFile(path)
	data := stored[:max(len(stored)-sha256.Size, 0)]
	if sum := sha256.Sum256(data); !bytes.Equal(sum[:], stored[len(data):]) {
		return false
	}
	_ = os.Chtimes(path, time.Time{}, time.Now())
	*value.(*[]byte) = data
	return true
}

// Remember stores value, a []byte, under key. A note only spares time, so a cache that can't be
// written is no error.
func (n Notes) Remember(key string, value any) error {
	if path, err := n.path(key); err == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		removeOld(filepath.Dir(path))
		sum := sha256.Sum256(value.([]byte))
		_ = os.WriteFile(path, append(bytes.Clone(value.([]byte)), sum[:]...), 0o600)
	}
	return nil
}

func removeOld(folder string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > maxNoteAge {
			_ = os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
}
