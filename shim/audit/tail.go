package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/imgtool/imgtool/internal/history/logfiles"
)

// errSuspect says that a log is not as it was. Only reading all of it can say how.
var errSuspect = errors.New("the log has changed")

// position is a record, and the offset at which it ends in its file.
type position struct {
	records uint64
	head    string
	end     int64
}

// tail returns a file's last whole line, which must be a record, and the bytes after it.
func tail(file *os.File) (last position, rest []byte, err error) {
	info, err := file.Stat()
	if err != nil {
		return last, nil, err
	}
	for window := int64(4 << 10); window <= 2*maxLine; window *= 4 {
		offset := max(0, info.Size()-window)
		data := make([]byte, info.Size()-offset)
		if _, err := file.ReadAt(data, offset); err != nil {
			return last, nil, err
		}
		end := bytes.LastIndexByte(data, '\n') + 1
		start := bytes.LastIndexByte(data[:max(0, end-1)], '\n') + 1
		if start == 0 && offset > 0 {
			continue
		}
		if end == 0 {
			return position{head: noHash}, data, nil
		}
		hash, sealed := sealOf(data[start : end-1])
		seq := seqOf(data[start:end])
		if !sealed || seq == 0 {
			break
		}
		return position{seq, hash, offset + int64(end)}, data[end:], nil
	}
	return last, nil, errSuspect
}

// seqOf returns the number of a line's record, or 0 if it is no record that this release can read.
func seqOf(line []byte) uint64 {
	var found struct{ Seq uint64 }
	if json.Unmarshal(line, &found) != nil || !startsRecord(line, found.Seq, "") {
		return 0
	}
	return found.Seq
}

// catchUp moves to the record that any keeper wrote last, and drops one that a killed keeper left
// unfinished. It reads none in between, so it takes the same time however far behind this one is.
func (l *Log) catchUp(file *os.File) error {
	last, rest, err := tail(file)
	if err != nil {
		return err
	}
	if last != l.last && (last.records < l.last.records || !l.stillHolds(file)) {
		return errSuspect
	}
	l.last = last
	c := chain{records: last.records, head: last.head}
	switch {
	case len(rest) == 0:
		return nil
	case c.accept(rest):
		// A whole record that lacks only its newline is kept.
		if _, err := file.WriteString("\n"); err != nil {
			return err
		}
		return l.catchUp(file)
	case c.isTorn(rest):
		if err := file.Truncate(last.end); err != nil {
			return err
		}
		return l.write(file, Record{Kind: Recovery, Detail: fmt.Sprintf("dropped %d bytes of a record that was never finished", len(rest))})
	}
	return errSuspect
}

// stillHolds reports whether the last record that this Log saw is in its place, or was pruned. In an
// intact chain, that rules out a rewrite of anything before it.
func (l *Log) stillHolds(current *os.File) bool {
	if l.last.records == 0 || l.last.isIn(current) {
		return true
	}
	files, err := logfiles.Open(l.path)
	if err != nil {
		return false
	}
	defer files.Close()
	for _, file := range files.Rotated {
		if l.last.isIn(file) {
			return true
		}
	}
	line, _ := readLine(bufio.NewReader(io.LimitReader(files, maxLine)))
	var oldest chain
	oldest.startAt(line)
	return oldest.pruned >= l.last.records
}

func (p position) isIn(file *os.File) bool {
	want := hashKey + p.head + "\"}\n"
	found := make([]byte, len(want))
	_, err := file.ReadAt(found, p.end-int64(len(want)))
	return err == nil && string(found) == want
}
