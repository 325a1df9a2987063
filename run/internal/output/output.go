// Package output keeps the latest of what a named run has written, as frames of package stream.
package output

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/state"
)

// A file of maxSize bytes becomes the older one.
const (
	maxSize = 8 << 20
	older   = state.Output + ".1"
)

// Log appends to a run's output. A full disk costs output, and never stops the run.
type Log struct {
	folder state.Folder
	file   *os.File
	size   int64
}

// Open goes on after the last whole frame, since a power cut may have left a part of one.
func Open(folder state.Folder) *Log {
	l := &Log{folder: folder}
	l.file, _ = os.OpenFile(folder.Path(state.Output), os.O_RDWR|os.O_CREATE, 0o600)
	l.size = read(l.file, 0, func(stream.Frame) {})
	_ = l.file.Truncate(l.size)
	return l
}

// Append adds a frame. It is not for several goroutines at once.
func (l *Log) Append(f stream.Frame) {
	if l.size >= maxSize {
		_ = l.file.Close()
		_ = os.Rename(l.folder.Path(state.Output), l.folder.Path(older))
		*l = *Open(l.folder)
	}
	if n, err := l.file.WriteAt(f.Bytes(), l.size); err == nil {
		l.size += int64(n)
	} else {
		_ = l.file.Truncate(l.size)
	}
}

// read passes on the whole frames from an offset, and returns the offset after them.
func read(file *os.File, offset int64, use func(stream.Frame)) int64 {
	in := bufio.NewReader(io.NewSectionReader(file, offset, 1<<62))
	for {
		f, err := stream.Read(in)
		if err != nil {
			return offset
		}
		use(f)
		offset += int64(f.Size())
	}
}

// Print writes a run's last lines, or all if lines is negative. With follow it goes on until the run ends.
func Print(ctx context.Context, folder state.Folder, stdout, stderr io.Writer, lines int, follow bool) (err error) {
	var frames []stream.Frame
	collect := func(f stream.Frame) { frames = append(frames, f) }
	if file, err := os.Open(folder.Path(older)); err == nil {
		read(file, 0, collect)
		_ = file.Close()
	}
	var file *os.File
	defer func() { _ = file.Close() }()
	for offset := int64(0); ; lines = -1 {
		follow = follow && folder.IsLocked()
		current, statErr := os.Stat(folder.Path(state.Output))
		offset = read(file, offset, collect)
		if opened, _ := file.Stat(); statErr == nil && !os.SameFile(opened, current) {
			_ = file.Close()
			if file, err = os.Open(folder.Path(state.Output)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			offset = read(file, 0, collect)
		}
		for _, f := range tail(frames, lines) {
			if err := f.Print(stdout, stderr); err != nil {
				return err
			}
		}
		if frames = nil; !follow {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func tail(frames []stream.Frame, lines int) []stream.Frame {
	if lines == 0 {
		return nil
	}
	for i, f := range slices.Backward(frames) {
		data := f.Data
		if i == len(frames)-1 {
			data = bytes.TrimSuffix(data, []byte("\n"))
		}
		for end := bytes.LastIndexByte(data, '\n'); end >= 0; end = bytes.LastIndexByte(data[:end], '\n') {
			if lines--; lines == 0 {
				frames[i].Data = f.Data[end+1:]
				return frames[i:]
			}
		}
	}
	return frames
}
