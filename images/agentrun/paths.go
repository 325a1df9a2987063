package agentrun

import (
	"os"
	"path/filepath"
	"strings"
)

// maxLinks is the kernel's own limit.
const maxLinks = 40

// realPath returns the absolute path, without links, of something that exists. Unlike filepath.Abs
// it reads .. as the kernel does, after the links before it.
func realPath(name string) (string, error) {
	if !filepath.IsAbs(name) {
		here, err := os.Getwd()
		if err != nil {
			return "", err
		}
		name = here + "/" + name
	}
	return filepath.EvalSymlinks(name)
}

// reaches reports whether a path, which need not exist, ends in the share or passes through it.
// Whoever can change a folder or link on the way decides where the path leads.
func reaches(name, share string) bool {
	shared, err := os.Stat(share)
	if err != nil {
		return false
	}
	// Files are compared, not names, because a bind mount gives one folder two.
	inside := func(at string) bool {
		for ; ; at = filepath.Dir(at) {
			if info, err := os.Stat(at); err == nil && os.SameFile(info, shared) {
				return true
			} else if at == "/" {
				return false
			}
		}
	}
	at := "/"
	if !filepath.IsAbs(name) {
		if at, err = realPath("."); err != nil {
			return true
		}
	}
	for parts, links := strings.Split(name, "/"), 0; len(parts) > 0 && links <= maxLinks; {
		part, next := parts[0], filepath.Join(at, parts[0])
		parts = parts[1:]
		if part != "" && part != "." && part != ".." && inside(at) {
			return true
		}
		target, err := os.Readlink(next)
		switch {
		case err != nil:
			at = next
			continue
		case filepath.IsAbs(target):
			at = "/"
		}
		parts, links = append(strings.Split(target, "/"), parts...), links+1
	}
	return inside(at)
}
