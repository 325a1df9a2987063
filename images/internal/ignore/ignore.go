// Package ignore reads the files that keep paths out of a copied folder. Their syntax is that of
// .dockerignore.
package ignore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/imgtool/imgtool/images/internal/textfile"
)

// Patterns say what is left out. The last one that matches a path decides.
type Patterns []string

// Read reads an ignore file.
func Read(path string) (Patterns, error) {
	file, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	var all Patterns
	for i, line := range strings.Split(file.Text, "\n") {
		patterns, err := ignorefile.ReadAll(strings.NewReader(line))
		if err == nil {
			_, err = patternmatcher.New(patterns)
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w; write a backslash before a [ or ! that is part of a name", path, i+1, err)
		}
		// It would match nothing, and what it was to keep out would be copied.
		if len(patterns) > 0 && !utf8.ValidString(line) {
			return nil, fmt.Errorf("%s:%d: this line is not UTF-8; save the file as UTF-8", path, i+1)
		}
		all = append(all, patterns...)
	}
	return all, nil
}

// First reads the first of the files that exists, if any does.
func First(paths ...string) (Patterns, error) {
	for _, path := range paths {
		if patterns, err := Read(path); !errors.Is(err, fs.ErrNotExist) {
			return patterns, err
		}
	}
	return nil, nil
}

// Match tells whether a path, relative to the copied folder, is left out.
func (p Patterns) Match(path string) bool {
	matched, _ := patternmatcher.MatchesOrParentMatches(path, p) // Read has checked the patterns
	return matched
}

// Text returns the patterns as an ignore file, which is never empty.
func (p Patterns) Text() string {
	text := "#\n"
	for _, pattern := range p {
		if strings.HasPrefix(pattern, "#") {
			text += "/"
		}
		text += pattern + "\n"
	}
	return text
}

var wildcard = regexp.MustCompile(`^!|[*?[\\]`)

// With also leaves out those of the paths that lie in the copied folder, root. A folder that holds
// nothing else goes with them, so that a build sees the same files before and after its first output.
func (p Patterns) With(root string, paths []string) Patterns {
	var inside []string
	for _, path := range paths {
		if relative, err := filepath.Rel(resolved(root), resolved(path)); err == nil && relative != "." && filepath.IsLocal(relative) {
			inside = append(inside, relative)
		}
	}
	p = slices.Clone(p)
	for _, path := range inside {
		parent := filepath.Dir(path)
		entries, _ := os.ReadDir(filepath.Join(root, parent)) // it may not exist yet
		isOther := func(entry fs.DirEntry) bool { return !slices.Contains(inside, filepath.Join(parent, entry.Name())) }
		if parent != "." && !slices.ContainsFunc(entries, isOther) {
			path = parent
		}
		// In BuildKit, a folder's pattern doesn't overrule an earlier ! that matches a file in it.
		pattern := wildcard.ReplaceAllString(path, `\${0}`)
		p = append(p, pattern, pattern+"/**")
	}
	return p
}

// resolved returns an absolute path without links, as far as the path exists.
func resolved(path string) string {
	path, _ = filepath.Abs(path)
	if end, err := filepath.EvalSymlinks(path); err == nil {
		return end
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolved(parent), filepath.Base(path))
	}
	return path
}
