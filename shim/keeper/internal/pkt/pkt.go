// Package pkt reads and writes git's pkt-lines. go-git's reader can't stand in: it refuses the
// delimiter of protocol version 2.
package pkt

import (
	"errors"
	"fmt"
	"io"
	"strconv"
)

// The packets that carry no data.
const (
	Flush = "0000"
	Delim = "0001"
)

// MaxSize is the size of the largest packet, with its four digits of length.
const MaxSize = 65520

// ErrMalformed is returned where no packet starts.
var ErrMalformed = errors.New("not a pkt-line")

// Reader reads packets from a stream, and never reads ahead.
type Reader struct {
	from   io.Reader
	buffer []byte
}

// NewReader returns a Reader.
func NewReader(from io.Reader) *Reader { return &Reader{from, make([]byte, 4, 512)} }

// Next returns a packet with its four digits, valid until the next call. With ErrMalformed it
// returns the four bytes that it took.
func (r *Reader) Next() ([]byte, error) {
	head := r.buffer[:4]
	if _, err := io.ReadFull(r.from, head); err != nil {
		return nil, err
	}
	size, err := strconv.ParseUint(string(head), 16, 16)
	switch {
	case err != nil || size == 3 || size > MaxSize:
		return head, ErrMalformed
	case size <= 4:
		return head, nil
	case int(size) > cap(r.buffer):
		r.buffer = append(make([]byte, 0, MaxSize), head...)
	}
	_, err = io.ReadFull(r.from, r.buffer[4:size])
	return r.buffer[:size], unexpected(err)
}

// Data returns the next packet's data, and io.EOF at a flush. A stream that just ends is an error.
func (r *Reader) Data() ([]byte, error) {
	packet, err := r.Next()
	switch {
	case err != nil:
		return nil, unexpected(err)
	case string(packet) == Flush:
		return nil, io.EOF
	}
	return packet[4:], nil
}

// Lines passes each packet up to the next flush to use, without its newline.
func (r *Reader) Lines(use func(line string) error) error {
	for {
		data, err := r.Data()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if end := len(data) - 1; end >= 0 && data[end] == '\n' {
			data = data[:end]
		}
		if err := use(string(data)); err != nil {
			return err
		}
	}
}

// Line returns text and a newline as a packet. The text is shorter than MaxSize-4.
func Line(text string) string { return fmt.Sprintf("%04x%s\n", len(text)+5, text) }

// Band returns data as packets of one side band.
func Band(band byte, data string) string {
	var out []byte
	for len(data) > 0 {
		n := min(len(data), MaxSize-5)
		out, data = fmt.Appendf(out, "%04x%c%s", n+5, band, data[:n]), data[n:]
	}
	return string(out)
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
