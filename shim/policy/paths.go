package policy

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

func changesProtected(p Policy, action Action) (string, bool) {
	return first(action.Paths, func(name string) (string, bool) {
		return strings.TrimSuffix(name, "/"), holdsDotGit(name) ||
			slices.ContainsFunc(p.Git.ProtectedPaths, func(pattern string) bool { return covers(pattern, name) })
	})
}

// holdsDotGit reports whether some file system would take a part of the path for .git. These are
// the spellings that git fsck knows.
func holdsDotGit(name string) bool {
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' || r == '\\' }) {
		ntfs, _, _ := strings.Cut(part, ":")
		ntfs = strings.TrimRight(ntfs, ". ")
		// Git ends a name at a byte that is not UTF-8, and at the two last code points of 16 bits.
		hfs := strings.Map(dropIgnorable, part)
		if end := strings.IndexAny(hfs, "\ufffd\ufffe\uffff"); end >= 0 {
			hfs = hfs[:end]
		}
		if strings.EqualFold(ntfs, ".git") || strings.EqualFold(ntfs, "git~1") || strings.EqualFold(hfs, ".git") {
			return true
		}
	}
	return false
}

// dropIgnorable drops the code points that HFS+ ignores in a name.
func dropIgnorable(r rune) rune {
	if 0x200c <= r && r <= 0x200f || 0x202a <= r && r <= 0x202e || 0x206a <= r && r <= 0x206f || r == 0xfeff {
		return -1
	}
	return r
}

// covers reports whether a pattern matches a path or a folder above it, in any case of letters. A
// link where the pattern has a folder counts too, since it decides what lies below.
func covers(pattern, name string) bool {
	parts := strings.Split(strings.ToLower(strings.TrimSuffix(name, "/")), "/")
	// at holds, in order, how many parts the pattern so far can have matched.
	at, link := []int{0}, strings.HasSuffix(name, "/")
	for glob := range strings.SplitSeq(strings.ToLower(pattern), "/") {
		if len(at) == 0 || link && at[0] == len(parts) {
			break
		}
		var next []int
		if glob == "**" {
			for n := at[0]; n <= len(parts); n++ {
				next = append(next, n)
			}
			at, link = next, false
			continue
		}
		for _, n := range at {
			if n < len(parts) && matchesPart(glob, parts[n]) {
				next = append(next, n+1)
			}
		}
		at = next
	}
	return len(at) > 0
}

func matchesPart(glob, part string) bool {
	matched, err := path.Match(glob, part)
	return matched || err != nil
}

func checkPathPattern(pattern string) error {
	if strings.ContainsAny(pattern, `?[]{}\`) || strings.HasPrefix(pattern, "!") || pattern != strings.TrimSpace(pattern) ||
		strings.ContainsFunc(pattern, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return fmt.Errorf("%q is not a path; write one path an entry, with * and ** as the only wildcards", pattern)
	}
	for part := range strings.SplitSeq(pattern, "/") {
		switch {
		case part == "" || part == "." || part == "..":
			return fmt.Errorf("%q matches no path; write it from the repository's root, such as \".github/workflows/**\"", pattern)
		case part != "**" && strings.Contains(part, "**"):
			return fmt.Errorf("%q has ** inside a name; it stands for whole folders, as in \"**/*.yml\"", pattern)
		case holdsDotGit(part):
			return fmt.Errorf("%q names .git, which is always protected; leave it out", pattern)
		}
	}
	return nil
}
