package agentrun

import (
	"cmp"
	"iter"
	"os"
	"path/filepath"
	"strings"
)

// maxLinks is the kernel's own limit.
const maxLinks = 40

// absolute puts the current folder before a relative path, spelled as the shell reached it. Unlike
// filepath.Abs it keeps each .., which the kernel reads only after the links before it.
func absolute(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	here, _ := os.Getwd() // without a current folder, no relative path opens
	return cmp.Or(here, ".") + "/" + name
}

// realPath returns the absolute path, without links, of something that exists.
func realPath(name string) (string, error) { return filepath.EvalSymlinks(absolute(name)) }

// lookups resolves a path, which need not exist, as the kernel does. It yields each folder in which
// a name is looked up, with whether that name is a link, and last the place where the path ends.
func lookups(name string) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		at := "/"
		if !filepath.IsAbs(name) {
			at, _ = realPath(".")
		}
		for parts, links := strings.Split(name, "/"), 0; len(parts) > 0 && links <= maxLinks; {
			part, next := parts[0], filepath.Join(at, parts[0])
			parts = parts[1:]
			target, err := os.Readlink(next)
			if part != "" && part != "." && part != ".." && !yield(at, err == nil) {
				return
			}
			switch {
			case err != nil:
				at = next
				continue
			case filepath.IsAbs(target):
				at = "/"
			}
			parts, links = append(strings.Split(target, "/"), parts...), links+1
		}
		yield(at, false)
	}
}

// inShare reports whether a place is the share or lies below it. It compares files, not names,
// because a bind mount gives one folder two names.
func inShare(place, share string) bool {
	shared, err := os.Stat(share)
	for ; err == nil; place = filepath.Dir(place) {
		if info, err := os.Stat(place); err == nil && os.SameFile(info, shared) {
			return true
		}
		if place == filepath.Dir(place) {
			break
		}
	}
	return false
}

// reaches reports whether a path ends in the share or passes through it. Whoever can change a
// folder or link on the way decides where the path leads.
func reaches(name, share string) bool {
	for place := range lookups(name) {
		if inShare(place, share) {
			return true
		}
	}
	return false
}

// followsLinkIn reports whether a path, or the way to the current folder, follows a link that lies
// in the share.
func followsLinkIn(name, share string) bool {
	for folder, isLink := range lookups(absolute(name)) {
		if isLink && inShare(folder, share) {
			return true
		}
	}
	return false
}
