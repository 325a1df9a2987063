// Package stream carries a command's input, output, signals and exit code over one connection: from
// the command line to a named run's supervisor, and on into the container. Runs and images outlast an
// upgrade, so a frame's kind never changes its meaning, and each end skips the kinds that it doesn't know.
package stream

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame. Those without a comment hold plain bytes.
const (
	// Request opens a connection, with JSON that the two ends agree on.
	Request Kind = 'q'
	// Started says that the command takes input from now on, and as JSON whether it has a terminal.
	Started Kind = 's'
	// Stdin is answered with Taken, and only then may the next follow, so that a command that doesn't
	// read can still get a signal. An empty one ends the input.
	Stdin  Kind = '0'
	Taken  Kind = 't'
	Stdout Kind = '1'
	Stderr Kind = '2'
	// Resize holds a Size, and Signal and Exit a number, as JSON.
	Resize Kind = 'r'
	Signal Kind = 'k'
	Exit   Kind = 'x'
)

const (
	headerSize = 5
	maxFrame   = 4 << 20
	// Chunk is the most that a frame of input or output holds.
	Chunk = 32 << 10
)

// Size is a terminal's.
type Size struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Command is what imgtool exec asks of the entrypoint. Without Argv, it attaches to the first command.
type Command struct {
	Argv []string `json:"argv"`
	// Env adds to the first command's variables, and Dir replaces its folder.
	Env []string `json:"env,omitempty"`
	Dir string   `json:"dir,omitempty"`
	// Terminal, unless nil, asks for one of this size.
	Terminal *Size `json:"terminal,omitempty"`
	// NoInput closes the first command's input, and Owner ends that command when this client goes.
	NoInput bool `json:"no_input,omitempty"`
	Owner   bool `json:"owner,omitempty"`
}

// Frame is a kind, a big-endian length of four bytes, and that much data.
type Frame struct {
	Kind Kind
	Data []byte
}

// Value returns a frame that holds JSON.
func Value(kind Kind, value any) Frame {
	data, _ := json.Marshal(value) // the values are plain structs and numbers
	return Frame{kind, data}
}

// Decode reads the frame's JSON.
func (f Frame) Decode(value any) error { return json.Unmarshal(f.Data, value) }

// Print writes a frame of output to the stream that it came from, and ignores any other.
func (f Frame) Print(stdout, stderr io.Writer) (err error) {
	switch f.Kind {
	case Stdout:
		_, err = stdout.Write(f.Data)
	case Stderr:
		_, err = stderr.Write(f.Data)
	}
	return err
}

// Size returns the length of Bytes.
func (f Frame) Size() int { return headerSize + len(f.Data) }

// Bytes returns the frame as it is sent.
func (f Frame) Bytes() []byte {
	return append(binary.BigEndian.AppendUint32([]byte{byte(f.Kind)}, uint32(len(f.Data))), f.Data...)
}

// Read takes one frame from r, and not a byte more.
func Read(r io.Reader) (Frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return Frame{}, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxFrame {
		return Frame{}, fmt.Errorf("a frame of %d bytes is past the limit of %d", size, maxFrame)
	}
	f := Frame{Kind(header[0]), make([]byte, size)}
	_, err := io.ReadFull(r, f.Data)
	return f, err
}

// Conn is a connection on which several goroutines may send.
type Conn struct {
	io.ReadWriteCloser
	sending sync.Mutex
}

// Send writes one frame.
func (c *Conn) Send(f Frame) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	_, err := c.Write(f.Bytes())
	return err
}

// End sends a message, unless it is empty, and an exit code. A peer that has gone needs neither.
func (c *Conn) End(code int, message string) {
	if message != "" {
		_ = c.Send(Frame{Stderr, []byte(message + "\n")})
	}
	_ = c.Send(Value(Exit, code))
}
