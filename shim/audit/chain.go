package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// ErrBroken matches every *Break.
var ErrBroken = errors.New("the audit log's chain is broken")

// Break is the first place at which a log is not as it was written.
type Break struct {
	Line   uint64
	Reason string
}

func (b *Break) Error() string { return fmt.Sprintf("line %d: %s", b.Line, b.Reason) }

// Is makes a Break match ErrBroken.
func (b *Break) Is(target error) bool { return target == ErrBroken }

// chain is the state after some number of intact records.
type chain struct {
	records uint64
	head    string
	// pruned counts the records before the first one that was read.
	pruned uint64
	// awaited is the text of the Prune record that must account for them, until it is found.
	awaited []byte
}

// errLongLine is returned in the middle of a line that is past maxLine.
var errLongLine = fmt.Errorf("it is longer than %d bytes, so it is no record", maxLine)

// readLine returns the next line with its newline, if it has one. The line lasts until the next
// call.
func readLine(in *bufio.Reader) ([]byte, error) {
	line, err := in.ReadSlice('\n')
	var long []byte
	for ; errors.Is(err, bufio.ErrBufferFull); line, err = in.ReadSlice('\n') {
		if long = append(long, line...); len(long) > maxLine {
			return nil, errLongLine
		}
	}
	if long != nil {
		line = append(long, line...)
	}
	if len(line) > 0 && errors.Is(err, io.EOF) {
		err = nil
	}
	return line, err
}

// follow extends the chain by the records of r and passes each one's line to intact. It returns the
// size of an unfinished last record.
func (c *chain) follow(r io.Reader, intact func(line []byte)) (torn int, err error) {
	in := bufio.NewReaderSize(r, 32<<10)
	for {
		line, err := readLine(in)
		switch {
		case errors.Is(err, io.EOF):
			return 0, nil
		case errors.Is(err, errLongLine):
			return 0, &Break{c.line(), err.Error()}
		case err != nil:
			return 0, err
		case c.accept(line):
			intact(line)
		case c.isTorn(line):
			return len(line), nil
		default:
			return 0, c.diagnose(bytes.Clone(line), in)
		}
	}
}

// line returns the number of the line that is due.
func (c *chain) line() uint64 { return c.records - c.pruned + 1 }

func (c *chain) accept(line []byte) bool {
	hash, sealed := sealOf(bytes.TrimSuffix(line, []byte("\n")))
	if sealed && c.records == 0 {
		c.startAt(line)
	}
	if !sealed || !startsRecord(line, c.records+1, c.head+`"`) {
		return false
	}
	if c.awaited != nil && bytes.Contains(line, c.awaited) {
		c.awaited = nil
	}
	c.records, c.head = c.records+1, hash
	return true
}

// startAt lets a chain start at a rotation.
func (c *chain) startAt(line []byte) {
	var first Record
	if json.Unmarshal(line, &first) == nil && first.Kind == Rotate && first.Seq > 1 {
		// No text in a record can pass for this, since its quotes are escaped.
		awaited := fmt.Appendf(nil, `,"kind":%q,"digest":%q`, Prune, first.Prev)
		*c = chain{records: first.Seq - 1, head: first.Prev, pruned: first.Seq - 1, awaited: awaited}
	}
}

// opening returns how a record starts, up to the end of the previous record's hash, if that is
// given.
func opening(version int, seq uint64, prev string) []byte {
	return []byte(`{"version":` + strconv.Itoa(version) + `,"seq":` + strconv.FormatUint(seq, 10) + `,"prev":"` + prev)
}

// startsRecord reports whether a line opens as this record does in any released version. One log
// may hold several versions, since keepers of different releases can share it.
func startsRecord(line []byte, seq uint64, prev string) bool {
	return anyVersion(func(version int) bool { return bytes.HasPrefix(line, opening(version, seq, prev)) })
}

func anyVersion(holds func(version int) bool) bool {
	for version := 1; version <= rotatedVersion; version++ {
		if holds(version) {
			return true
		}
	}
	return false
}

// isTorn reports whether a line is the start of a JSON object with no newline, which is what a
// killed writer leaves. After a power cut the rest may read as zeros. A torn line gets dropped, so
// until a record has shown that the file is a log, the line must start as a first record does.
func (c *chain) isTorn(line []byte) bool {
	if bytes.HasSuffix(line, []byte("\n")) {
		return false
	}
	line = bytes.TrimRight(line, "\x00")
	if len(line) == 0 {
		return c.records > 0
	}
	inLog := c.records > 0 || anyVersion(func(version int) bool {
		start := opening(version, 1, noHash)
		return bytes.HasPrefix(line, start) || bytes.HasPrefix(start, line)
	})
	return inLog && line[0] == '{' &&
		errors.Is(json.NewDecoder(bytes.NewReader(line)).Decode(new(struct{})), io.ErrUnexpectedEOF)
}

// diagnose says why line does not follow the chain. It may read the rest of the log.
func (c *chain) diagnose(line []byte, rest *bufio.Reader) error {
	due := c.records + 1
	broken := func(format string, args ...any) error { return &Break{c.line(), fmt.Sprintf(format, args...)} }
	var found struct{ Version, Seq uint64 }
	_, sealed := sealOf(bytes.TrimSuffix(line, []byte("\n")))
	switch {
	case bytes.HasSuffix(line, []byte("\r\n")):
		return broken("record %d was altered: it ends in CRLF, as after an editor or a copy in text mode", due)
	case bytes.HasPrefix(line, []byte("\xef\xbb\xbf")), bytes.HasPrefix(line, []byte("\xff\xfe")), bytes.HasPrefix(line, []byte("\xfe\xff")):
		return broken("record %d was altered: it starts with a byte order mark, as after an editor", due)
	case len(bytes.TrimSpace(line)) == 0:
		return broken("an empty line was inserted")
	case json.Unmarshal(line, &found) != nil, found.Seq == 0:
		return broken("this is no audit record: record %d was altered, or the file is no audit log", due)
	case !sealed:
		return broken("record %d was altered: its hash does not match its contents", due)
	case found.Version > rotatedVersion:
		return fmt.Errorf("line %d is of version %d and this release reads up to version %d; use a later release", c.line(), found.Version, rotatedVersion)
	case found.Seq == due:
		return broken("record %d does not follow the one before it: one of them was altered and hashed again, or comes from another log", due)
	case found.Seq < due:
		return broken("record %d is repeated or reordered: record %d belongs here", found.Seq, due)
	case comesLater(due, rest):
		return broken("records were reordered: record %d stands where record %d belongs", found.Seq, due)
	case found.Seq == due+1:
		return broken("record %d was removed", due)
	}
	return broken("records %d to %d were removed", due, found.Seq-1)
}

func comesLater(seq uint64, rest *bufio.Reader) bool {
	for {
		line, err := readLine(rest)
		if err != nil {
			return false
		}
		if startsRecord(line, seq, "") {
			return true
		}
	}
}
