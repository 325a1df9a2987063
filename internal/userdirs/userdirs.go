// Package userdirs says where imgtool keeps what it can't make again. It creates nothing.
package userdirs

import (
	"fmt"
	"os"
	"path/filepath"
)

// State returns the folder for lasting state, or a path below it.
func State(elements ...string) (string, error) {
	return path("XDG_STATE_HOME", ".local/state", elements)
}

// Config returns the folder for the user's settings, or a path below it.
func Config(elements ...string) (string, error) { return path("XDG_CONFIG_HOME", ".config", elements) }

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
