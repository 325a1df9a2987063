// Package cache says where imgtool keeps what it can make again, and which build made it.
package cache

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// Path returns the cache's root, or a path below it. It makes the path's top folder, and keeps Take
// from that folder for as long as this process lives.
func Path(elements ...string) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("finding the cache folder: %w; set XDG_CACHE_HOME to an absolute path", err)
	}
	root = filepath.Join(root, "imgtool")
	if len(elements) > 0 {
		hold(filepath.Join(root, elements[0]))
	}
	return filepath.Join(root, filepath.Join(elements...)), nil
}

// Fingerprint identifies the running executable. It belongs in the key of every cached result that
// another build of imgtool might work out differently.
func Fingerprint() (string, error) {
	name, err := os.Executable()
	if err != nil {
		return "", err
	}
	info, err := os.Stat(name)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Appendln(nil, name, info.Size(), info.ModTime().UnixNano()))
	return fmt.Sprintf("%x", sum[:8]), nil
}
