// Package follow reads the lines that others append to a file, as tail -F does. The file is the
// agent's, so it may become anything at any time.
package follow

import (
	"bufio"
	"errors"
	"io"
	"os"
	"syscall"
)

// maxLine is the longest line that is read. A longer one is left out.
const maxLine = 512 << 10

// File is a read position in a file, which is reopened by name for each read.
type File struct {
	name   string
	seen   os.FileInfo
	offset int64
	// skippingLine is set while the position is inside a line that is too long.
	skippingLine bool
}

// FromEnd starts after what the file holds now. The file need not exist.
func FromEnd(name string) *File {
	f := &File{name: name}
	if info, err := os.Stat(name); err == nil {
		f.seen, f.offset = info, info.Size()
	}
	return f
}

// Read passes each new whole line to handle. It stops at handle's first error, and the next call
// starts with that line again.
func (f *File) Read(handle func(line []byte) error) error {
	// Opening a pipe would wait for a writer.
	file, err := os.OpenFile(f.name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		f.seen = nil
		return nil //nolint:nilerr // a file that isn't there has no new lines
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	if !os.SameFile(info, f.seen) || info.Size() < f.offset {
		f.offset, f.skippingLine = 0, false
	}
	f.seen = info
	if info.Size() == f.offset {
		return nil
	}
	return f.lines(bufio.NewReaderSize(io.NewSectionReader(file, f.offset, info.Size()-f.offset), maxLine), handle)
}

func (f *File) lines(from *bufio.Reader, handle func(line []byte) error) error {
	for {
		line, err := from.ReadSlice('\n')
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, bufio.ErrBufferFull):
			f.skippingLine = true
		case err != nil:
			return err
		case f.skippingLine:
			f.skippingLine = false
		default:
			if err := handle(line); err != nil {
				return err
			}
		}
		f.offset += int64(len(line))
	}
}
