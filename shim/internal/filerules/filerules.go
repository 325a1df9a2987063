// Package filerules says where files.writable lets a process write.
package filerules

import (
	"path/filepath"
	"slices"

	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/policy"
)

// SharedMemory is writable under any rules. Semaphores live there, and the keeper's certificate.
const SharedMemory = "/dev/shm"

// Allow reports whether the rules let a process write a path, which need not exist. Access(2) can't
// tell, as Landlock leaves it alone.
func Allow(rules policy.Files, name string) bool {
	if rules.Writable == nil {
		return true
	}
	name, _ = filepath.Abs(name)
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		name = resolved
	} else if parent, err := filepath.EvalSymlinks(filepath.Dir(name)); err == nil {
		name = filepath.Join(parent, filepath.Base(name))
	}
	return paths.Within(name, SharedMemory) ||
		slices.ContainsFunc(rules.Writable, func(folder string) bool { return paths.Within(name, folder) })
}
