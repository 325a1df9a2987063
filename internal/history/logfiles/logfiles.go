// Package logfiles names and opens the files of one audit log: the rotated ones, the current one
// and the checkpoint. It knows nothing of records.
package logfiles

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// infix is unlike what people and logrotate add to the name of an old log.
const (
	infix  = ".upto-"
	digits = 12
)

// Resolve follows links, so that a log's other files lie beside the real one.
func Resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// Checkpoint returns the path of a log's checkpoint.
func Checkpoint(path string) string { return Resolve(path) + ".imgtool-checkpoint" }

// RotatedName returns the path of the rotated file that ends with a record.
func RotatedName(path string, last uint64) string {
	return fmt.Sprintf("%s%s%0*d", Resolve(path), infix, digits, last)
}

// Rotated returns the paths of a log's rotated files, oldest first. In a folder that can't be listed
// it finds none, and the chain then shows whether any are missing.
func Rotated(path string) (paths []string) {
	path = Resolve(path)
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		last, ok := strings.CutPrefix(entry.Name(), filepath.Base(path)+infix)
		if ok && len(last) == digits && strings.Trim(last, "0123456789") == "" && !entry.IsDir() {
			paths = append(paths, path+infix+last)
		}
	}
	return paths
}

// Set reads a log's files as one stream. A rotation after Open does not disturb it.
type Set struct {
	Rotated []*os.File
	// Current is nil if only rotated files are left.
	Current *os.File
	// Limit is the number of bytes that are still to be read of Current.
	Limit int64

	// lines counts the newlines read of each file, up to the one that is being read.
	lines []uint64
}

// Open opens a log, which may also be a pipe.
func Open(path string) (*Set, error) {
	current, err := os.Open(path)
	rotated := Rotated(path)
	if err != nil && (len(rotated) == 0 || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	}
	s := &Set{Current: current, Limit: 1 << 62, lines: []uint64{0}}
	for _, name := range rotated {
		// The current file has this name too during a rotation, and after one that was killed.
		if IsAt(current, name) {
			break
		}
		file, err := os.Open(name)
		if err == nil {
			s.Rotated = append(s.Rotated, file)
		} else if !errors.Is(err, fs.ErrNotExist) {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// IsAt reports whether a path leads to an open file.
func IsAt(file *os.File, path string) bool {
	open, _ := file.Stat()
	named, _ := os.Stat(path)
	return os.SameFile(open, named)
}

// All returns the files, oldest first.
func (s *Set) All() []*os.File {
	if s.Current == nil {
		return s.Rotated
	}
	return append(slices.Clip(s.Rotated), s.Current)
}

// Close closes the files.
func (s *Set) Close() {
	for _, file := range s.All() {
		_ = file.Close()
	}
}

func (s *Set) Read(p []byte) (n int, err error) {
	i := len(s.lines) - 1
	switch {
	case i < len(s.Rotated):
		if n, err = s.Rotated[i].Read(p); errors.Is(err, io.EOF) {
			s.lines = append(s.lines, 0)
			return s.Read(p)
		}
	case s.Current == nil || s.Limit == 0:
		return 0, io.EOF
	default:
		n, err = s.Current.Read(p[:min(int64(len(p)), s.Limit)])
		s.Limit -= int64(n)
	}
	s.lines[i] += uint64(bytes.Count(p[:n], []byte("\n")))
	return n, err
}

// Locate turns the number of a line that was read from the stream into its number in its own file.
// The name is empty for the current file.
func (s *Set) Locate(line uint64) (name string, number uint64) {
	for i, count := range s.lines[:min(len(s.lines), len(s.Rotated))] {
		if line <= count || i == len(s.lines)-1 {
			return filepath.Base(s.Rotated[i].Name()), line
		}
		line -= count
	}
	return "", line
}

// LacksCurrent reports, at the end of the stream, whether nothing followed the rotated files.
func (s *Set) LacksCurrent() bool { return len(s.Rotated) > 0 && s.lines[len(s.lines)-1] == 0 }
