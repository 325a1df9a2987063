// Package mounts says which paths in this container are mounted into it.
package mounts

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/imgtool/imgtool/internal/paths"
)

// Mount is one mounted file system.
type Mount struct {
	Point string
	Type  string
}

// Table lists the mounts that this process sees.
type Table []Mount

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`, `\043`, "#")

// Read returns this process's mounts.
func Read() (Table, error) {
	text, err := os.ReadFile("/proc/self/mounts")
	var table Table
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, " "); len(fields) >= 3 {
			table = append(table, Mount{Point: unescape.Replace(fields[1]), Type: fields[2]})
		}
	}
	return table, err
}

// MountPoint returns the mount point at or nearest above a path, which need not exist.
func (t Table) MountPoint(name string) string {
	name = Resolve(name)
	point := "/"
	for _, mount := range t {
		if len(mount.Point) > len(point) && paths.Within(name, mount.Point) {
			point = mount.Point
		}
	}
	return point
}

// Resolve follows the links in as much of an absolute path as exists.
func Resolve(name string) string {
	resolved, err := filepath.EvalSymlinks(name)
	if err != nil && name != "/" {
		return filepath.Join(Resolve(filepath.Dir(name)), filepath.Base(name))
	}
	return resolved
}
