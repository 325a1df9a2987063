package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/oneline"
)

// Line is one line of a log, as Scan found it.
type Line struct {
	// Record is nil for a line that holds none, and JSON is the record as it is stored.
	Record *Record
	JSON   []byte
	// Broken marks a line that does not follow the one before it.
	Broken bool
	// Problem is the place and the fault of a line that is broken or unfinished.
	Problem string
}

// String returns the line as text that is safe for a terminal.
func (l Line) String() string {
	text := l.Problem
	if l.Broken {
		text = "BROKEN " + text
	}
	r := l.Record
	if r == nil {
		return text
	}
	if text != "" {
		text += ": "
	}
	at := r.TS
	if !r.Occurred.IsZero() {
		at = r.Occurred
	}
	text += fmt.Sprintf("%d %s %s", r.Seq, at.Format(time.RFC3339), r.Describe())
	// The run comes last, so that scripts find the other words in their places.
	if r.Run != "" {
		text += " run=" + oneline.Text(r.Run)
	}
	return text
}

// Show writes one line for each line of a log, however broken, and marks each one that does not
// follow the line before it.
func Show(w io.Writer, r io.Reader) error {
	out := bufio.NewWriter(w)
	err := Scan(r, func(line Line) error {
		_, err := fmt.Fprintln(out, line)
		return err
	})
	return cmp.Or(err, out.Flush())
}

// Scan passes each line of a log to visit, however broken the log is, and then one more if a rotated
// log lacks its start or its end. A line's JSON lasts until visit returns.
func Scan(r io.Reader, visit func(Line) error) error {
	in := bufio.NewReaderSize(r, 32<<10)
	c := chain{head: noHash}
	for number := uint64(1); ; number++ {
		text, err := readLine(in)
		for errors.Is(err, errLongLine) {
			_, err = readLine(in)
			text = []byte("too long\n")
		}
		if len(text) == 0 && errors.Is(err, io.EOF) {
			if missing := c.missing(r); missing != nil {
				return visit(Line{Broken: true, Problem: missing.Reason})
			}
			return nil
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		line := c.scan(text)
		if line.Broken || line.Record == nil {
			line.Problem = place(r, number) + line.Problem
		}
		if err := visit(line); err != nil {
			return err
		}
	}
}

func (c *chain) scan(text []byte) Line {
	record, stored := new(Record), bytes.TrimPrefix(text, []byte("\xef\xbb\xbf"))
	switch {
	case c.isTorn(text):
		return Line{Problem: ": an unfinished record, as a killed writer leaves it"}
	case json.Unmarshal(stored, record) != nil || record.Kind == "":
		return Line{Broken: true, Problem: ": no record: " + oneline.Text(fmt.Sprintf("%.120s", bytes.TrimSpace(text)))}
	case c.accept(text):
		return Line{Record: record, JSON: stored}
	}
	// Continuing from this record's own number and hash lets later breaks show too.
	c.records, c.head = record.Seq, record.Hash
	return Line{Record: record, JSON: stored, Broken: true}
}

func place(r io.Reader, line uint64) string {
	name, line := locate(r, line)
	if name != "" {
		return fmt.Sprintf("line %d of %s", line, oneline.Text(name))
	}
	return fmt.Sprint("line ", line)
}

// Describe returns what happened, as one line that is safe for a terminal.
func (r Record) Describe() string {
	words := []string{string(r.Kind), string(r.Outcome), r.Target, r.Digest}
	for _, ref := range r.Refs {
		words = append(words, fmt.Sprintf("%s %.10s..%.10s", ref.Name, ref.Old, ref.New))
	}
	words = append(words, r.Argv...)
	if r.ExitCode != nil {
		words = append(words, fmt.Sprint("exit code ", *r.ExitCode))
	}
	for _, part := range []struct{ form, value string }{
		{"at %s", r.Address}, {"in %s", r.Cwd}, {"in %s", r.Workspace}, {"by %s", r.User}, {"policy %.19s", r.Policy},
		{"[%s]", r.Rule}, {"(%s)", r.Detail}, {"to allow it: %s", r.Allow},
	} {
		if part.value != "" {
			words = append(words, fmt.Sprintf(part.form, part.value))
		}
	}
	if r.Inside {
		words = slices.Insert(words, 2, "(reported from inside)")
	}
	return oneline.Text(strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " "))
}
