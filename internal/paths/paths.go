// Package paths compares slash-separated paths by their names alone. It reads no file system.
package paths

import (
	"path"
	"strings"
)

// Within reports whether an absolute path is the folder or lies below it.
func Within(name, folder string) bool {
	return folder != "" && strings.HasPrefix(path.Clean(name)+"/", strings.TrimSuffix(path.Clean(folder), "/")+"/")
}

// Below reports whether an absolute path lies below the folder, and is not the folder itself.
func Below(name, folder string) bool {
	return Within(name, folder) && path.Clean(name) != path.Clean(folder)
}
