package audit

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/imgtool/imgtool/internal/history/logfiles"
)

// Summary describes the intact part of a log.
type Summary struct {
	// Records is the last intact record's number.
	Records uint64
	// Head is the last intact record's hash.
	Head string
	// Torn is the size of an unfinished last record, which was never acknowledged.
	Torn int
	// Pruned is how many of Records came before the first one that was read.
	Pruned uint64
}

// Verify reads a log and returns a *Break for the first altered, removed or reordered record. An
// earlier head, if not empty, must be in the chain: that is how a cut-off tail is noticed. The files
// of a rotated log must be read as one stream, oldest first.
func Verify(r io.Reader, earlier string) (Summary, error) {
	if earlier != "" && (len(earlier) != len(noHash) || strings.Trim(earlier, "0123456789abcdef") != "") {
		return Summary{}, fmt.Errorf("%q is not a head hash; give the 64 hex digits that audit verify printed", earlier)
	}
	c := chain{head: noHash}
	seen := earlier == "" || earlier == noHash
	torn, err := c.follow(r, func(line []byte) {
		seen = seen || c.head == earlier || c.records == c.pruned+1 && startsRecord(line, c.records, earlier)
	})
	if err == nil {
		if missing := c.missing(r); missing != nil {
			err = missing
		} else if !seen {
			reason := "no record has the hash " + earlier + ": the log's tail was cut off, or the log was rewritten"
			if c.pruned > 0 {
				reason += ", or that record was pruned"
			}
			err = &Break{c.line(), reason}
		}
	}
	if found, ok := errors.AsType[*Break](err); ok {
		if found.Line == 1 {
			c = chain{head: noHash}
		}
		var name string
		if name, found.Line = locate(r, found.Line); name != "" {
			found.Reason = "in " + name + ", " + found.Reason
		}
	}
	return Summary{c.records, c.head, torn, c.pruned}, err
}

// missing returns the break of a rotated log that was read to its end, and lacks its first files or
// its last.
func (c *chain) missing(r io.Reader) *Break {
	if files, ok := r.(*logfiles.Set); ok && files.LacksCurrent() {
		return &Break{c.line(), fmt.Sprintf("the file with the records after %d is missing or empty", c.records)}
	}
	if c.awaited != nil {
		return &Break{1, fmt.Sprintf("the rotated file that ends with record %d is missing, and was not pruned", c.pruned)}
	}
	return nil
}

// locate returns the rotated file, if any, that holds a line of the stream, and its number there.
func locate(r io.Reader, line uint64) (name string, number uint64) {
	if files, ok := r.(*logfiles.Set); ok {
		return files.Locate(line)
	}
	return "", line
}
