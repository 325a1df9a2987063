package secrets

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

// headSize is how much of a secret's start makes a Reader wait for what follows. Were it to compare
// more before it waits, a client could guess the secret byte by byte from the waits.
const headSize = 4

// Reader returns a stream with the kept secrets masked, also those that span two reads. It passes
// on at once all but what may be the start of a secret, so no event waits for the next. If a read
// ends within a secret's first headSize bytes, those are passed on, and the rest is masked.
func (s *Set) Reader(from io.Reader) io.Reader {
	s.mu.RLock()
	defer s.mu.RUnlock()
	r, longest := &reader{from: from}, 0
	for _, secret := range s.lasting {
		r.secrets, longest = append(r.secrets, []byte(secret)), max(longest, len(secret))
	}
	r.buffer = make([]byte, 0, longest+32<<10)
	return r
}

type reader struct {
	from    io.Reader
	secrets [][]byte
	// The bytes of buffer before start are passed on, and those from end on are held back.
	buffer     []byte
	start, end int
	err        error
}

func (r *reader) Read(p []byte) (int, error) {
	for r.start == r.end {
		if r.err != nil {
			return 0, r.err
		}
		r.fill()
	}
	n := copy(p, r.buffer[r.start:r.end])
	r.start += n
	return n, nil
}

func (r *reader) fill() {
	r.start = min(r.end, headSize-1)
	r.buffer = slices.Delete(r.buffer, 0, r.end-r.start)
	n, err := r.from.Read(r.buffer[len(r.buffer):cap(r.buffer)])
	r.buffer, r.err = r.buffer[:len(r.buffer)+n], err
	for _, secret := range r.secrets {
		for rest := r.buffer; ; {
			at := bytes.Index(rest, secret)
			if at < 0 {
				break
			}
			rest = rest[at+copy(rest[at:], bytes.Repeat([]byte("*"), len(secret))):]
		}
	}
	r.end = len(r.buffer)
	if !errors.Is(err, io.EOF) {
		for _, secret := range r.secrets {
			r.end = max(r.start, min(r.end, unfinished(r.buffer, secret)))
		}
	}
}

// unfinished returns where the secret may start in text and run past its end, or len(text).
func unfinished(text, secret []byte) int {
	from := max(0, len(text)-len(secret)+1)
	for _, separator := range []byte("\n\" ") {
		if bytes.IndexByte(secret, separator) < 0 {
			from += bytes.LastIndexByte(text[from:], separator) + 1
		}
	}
	if at := bytes.Index(text[from:], secret[:min(headSize, len(secret))]); at >= 0 {
		return from + at
	}
	return len(text)
}
