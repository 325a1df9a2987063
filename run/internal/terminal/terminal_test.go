package terminal

import (
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/stream"
)

// printAfter runs a session whose command starts, waits for meanwhile, prints and exits.
func printAfter(meanwhile func(), stdout io.Writer) (Result, error) {
	ours, theirs := net.Pipe()
	go func() {
		command := &stream.Conn{ReadWriteCloser: theirs}
		_ = command.Send(stream.Value(stream.Started, true))
		meanwhile()
		_ = command.Send(stream.Frame{Kind: stream.Stdout, Data: []byte("prompt> ")})
		command.End(0, "")
	}()
	return Session{Stdout: stdout}.Run(&stream.Conn{ReadWriteCloser: ours})
}

func TestOutputToAClosedTerminalDetachesAsSIGHUPDoes(t *testing.T) {
	window, terminal, err := pty.Open()
	require.NoError(t, err)
	defer terminal.Close()
	result, err := printAfter(func() { _ = window.Close() }, terminal)
	require.NoError(t, err)
	assert.Equal(t, Result{Code: 129, Started: true, Detached: true}, result)
}

func TestAnIOErrorElsewhereIsReported(t *testing.T) {
	reader, writer := io.Pipe()
	_, err := printAfter(func() { _ = reader.CloseWithError(syscall.EIO) }, writer)
	assert.ErrorIs(t, err, ErrOutput)
}
