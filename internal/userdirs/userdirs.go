// Package userdirs says where imgtool keeps what it can't make again. It creates nothing.
package userdirs

import (
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
)

// State returns the folder for lasting state, or a path below it.
func State(elements ...string) (string, error) {
	return path("XDG_STATE_HOME", ".local/state", elements)
}

// Config returns the folder for the user's settings, or a path below it.
func Config(elements ...string) (string, error) { return path("XDG_CONFIG_HOME", ".config", elements) }

// RemoveAll deletes an agent's folder, also where a build has left folders that are not writable.
func RemoveAll(folder string) error {
	if os.RemoveAll(folder) == nil {
		return nil
	}
	if root, err := os.OpenRoot(folder); err == nil {
		defer root.Close()
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700)
			}
			return nil
		})
	}
	return os.RemoveAll(folder)
}

// User returns the name of whoever runs imgtool, or else the UID.
func User() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return strconv.Itoa(os.Getuid())
}

func path(variable, belowHome string, elements []string) (string, error) {
	root := os.Getenv(variable)
	// The XDG specification has a relative path ignored. It could lead into a repository.
	if !filepath.IsAbs(root) {
		if root = filepath.Join(os.Getenv("HOME"), belowHome); !filepath.IsAbs(os.Getenv("HOME")) {
			return "", fmt.Errorf("set HOME or %s to an absolute path", variable)
		}
	}
	return filepath.Join(root, "imgtool", filepath.Join(elements...)), nil
}
