package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/oneline"
)

// Show writes one line for each line of a log, however broken, and marks each one that does not
// follow the line before it.
func Show(w io.Writer, r io.Reader) error {
	in, out := bufio.NewReaderSize(r, 32<<10), bufio.NewWriter(w)
	c := chain{head: noHash}
	for number := 1; ; number++ {
		line, err := readLine(in)
		for errors.Is(err, errLongLine) {
			_, err = readLine(in)
			line = []byte("too long\n")
		}
		if len(line) == 0 && errors.Is(err, io.EOF) {
			return out.Flush()
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if _, err := fmt.Fprintln(out, c.show(number, line)); err != nil {
			return err
		}
	}
}

func (c *chain) show(number int, line []byte) string {
	var record Record
	switch {
	case c.isTorn(line):
		return fmt.Sprintf("line %d: an unfinished record, as a killed writer leaves it", number)
	case json.Unmarshal(bytes.TrimPrefix(line, []byte("\xef\xbb\xbf")), &record) != nil || record.Kind == "":
		return fmt.Sprintf("BROKEN line %d: no record: %s", number, oneline.Text(fmt.Sprintf("%.120s", bytes.TrimSpace(line))))
	}
	text := fmt.Sprintf("%d %s %s", record.Seq, record.TS.Format(time.RFC3339), record.Describe())
	if c.accept(line) {
		return text
	}
	// Continuing from this record's own number and hash lets later breaks show too.
	*c = chain{record.Seq, record.Hash}
	return fmt.Sprintf("BROKEN line %d: %s", number, text)
}

// Describe returns what happened, as one line that is safe for a terminal.
func (r Record) Describe() string {
	words := []string{string(r.Kind), string(r.Outcome), r.Target, r.Digest}
	for _, ref := range r.Refs {
		words = append(words, fmt.Sprintf("%s %.10s..%.10s", ref.Name, ref.Old, ref.New))
	}
	words = append(words, r.Argv...)
	for _, part := range []struct{ form, value string }{
		{"at %s", r.Address}, {"in %s", r.Cwd}, {"[%s]", r.Rule}, {"(%s)", r.Detail}, {"to allow it: %s", r.Allow},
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
