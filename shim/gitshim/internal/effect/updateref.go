package effect

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/policy"
)

// Input is standard input that the shim has begun to read.
type Input struct {
	// Judged has been read, and Effect.Action covers it.
	Judged []byte
	// More is nil at the end of the input. Otherwise the writer may be waiting for git's answer:
	// once git has Judged, More reads on and brings the Effect up to date.
	More func() error
}

// isZeroID reports whether name is the all-zero object ID, which deletes a ref.
func isZeroID(name string) bool {
	return (len(name) == 40 || len(name) == 64) && strings.Trim(name, "0") == ""
}

func (r *reader) updateRef(p cmdline.Parsed) risk {
	if !p.On("stdin") {
		return riskIf(p.On("d") || len(p.Operands) > 1 && isZeroID(p.Operands[1]), policy.UpdateRefDelete)
	}
	return risk{policy.UpdateRefDelete, func(context.Context) (bool, error) {
		s := &refScript{reader: r, in: bufio.NewReaderSize(r.stdin, 1<<16), end: '\n'}
		if p.On("z") {
			s.end = 0
		}
		return false, s.read()
	}}
}

// refScript is the input of update-ref --stdin.
type refScript struct {
	*reader
	in       *bufio.Reader
	end      byte
	previous string
}

// read judges more of the input. It stops at the end, or after a command that git answers if
// nothing follows it yet.
func (s *refScript) read() error {
	s.Input = &Input{}
	for {
		text, err := s.in.ReadString(s.end)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		record := strings.TrimSuffix(text, string(s.end))
		if text != "" && s.deletes(record) {
			s.note("standard input", "deletes a ref")
			s.Action.Damage = policy.UpdateRefDelete
			return nil
		}
		s.Input.Judged = append(s.Input.Judged, text...)
		answered := record == "start" || record == "prepare" || record == "commit" || record == "abort"
		s.previous = record
		if err != nil {
			return nil
		}
		if answered && s.in.Buffered() == 0 {
			s.Input.More = s.read
			return nil
		}
	}
}

func (s *refScript) deletes(record string) bool {
	words := strings.Split(record, " ")
	switch {
	case words[0] == "delete" && len(words) > 1, words[0] == "symref-delete":
		return true
	case s.end == 0:
		return strings.HasPrefix(s.previous, "update ") && (record == "" || isZeroID(record))
	case words[0] != "update" || len(words) < 3:
		return false
	}
	value := words[2]
	if unquoted, err := strconv.Unquote(value); err == nil {
		value, _, _ = strings.Cut(unquoted, "\x00")
	}
	return value == "" || isZeroID(value)
}
