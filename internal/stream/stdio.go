package stream

import (
	"bytes"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// Stdio is a command's standard streams: a pseudo-terminal, or three pipes.
type Stdio struct {
	// In, Out and Err are the command's ends.
	In, Out, Err *os.File

	input   *os.File
	outputs map[Kind]*os.File
	copying sync.WaitGroup
}

// NewStdio makes a terminal of that size, or pipes if it is nil. What the command writes goes to send.
func NewStdio(terminal *Size, send func(Frame)) (*Stdio, error) {
	s := &Stdio{}
	var err error
	if terminal != nil {
		err = s.openTerminal(*terminal)
	} else {
		err = s.openPipes()
	}
	if err != nil {
		return nil, err
	}
	for kind, output := range s.outputs {
		s.copying.Go(func() { copyOutput(output, func(data []byte) { send(Frame{kind, data}) }) })
	}
	return s, nil
}

func (s *Stdio) openPipes() error {
	var stdout, stderr *os.File
	var errs [3]error
	s.In, s.input, errs[0] = os.Pipe()
	stdout, s.Out, errs[1] = os.Pipe()
	stderr, s.Err, errs[2] = os.Pipe()
	s.outputs = map[Kind]*os.File{Stdout: stdout, Stderr: stderr}
	return errors.Join(errs[:]...)
}

func (s *Stdio) openTerminal(size Size) error {
	master, terminal, err := pty.Open()
	if err != nil {
		return err
	}
	defer master.Close()
	// Only a file that starts out non-blocking takes deadlines.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		return err
	}
	s.In, s.Out, s.Err, s.input = terminal, terminal, terminal, os.NewFile(uintptr(fd), "terminal")
	s.outputs = map[Kind]*os.File{Stdout: s.input}
	s.Resize(size)
	return nil
}

// IsTerminal reports whether the streams are one.
func (s *Stdio) IsTerminal() bool { return s.In == s.Out }

// Resize sets a terminal's size.
func (s *Stdio) Resize(size Size) {
	if raw, err := s.input.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
		})
	}
}

// EndInput closes the command's input. A terminal's has no end.
func (s *Stdio) EndInput() {
	if !s.IsTerminal() {
		_ = s.input.Close()
	}
}

// Feed passes a client's input and sizes to the command, and its signals to signal, until the client
// goes. Each new size is followed by SIGWINCH.
func (s *Stdio) Feed(client *Conn, signal func(syscall.Signal)) {
	for {
		f, err := Read(client)
		var size Size
		var number syscall.Signal
		switch {
		case err != nil:
			return
		case f.Kind == Stdin && len(f.Data) == 0:
			s.EndInput()
		case f.Kind == Stdin:
			go func() {
				if _, err := s.input.Write(f.Data); err == nil {
					_ = client.Send(Frame{Kind: Taken})
				}
			}()
		case f.Kind == Resize && f.Decode(&size) == nil:
			s.Resize(size)
			signal(syscall.SIGWINCH)
		case f.Kind == Signal && f.Decode(&number) == nil:
			signal(number)
		}
	}
}

// Close sends the last of what an ended command wrote. It doesn't wait for the processes that the
// command has left behind.
func (s *Stdio) Close() {
	for _, end := range []*os.File{s.In, s.Out, s.Err} {
		_ = end.Close()
	}
	for _, output := range s.outputs {
		_ = output.SetReadDeadline(time.Now())
	}
	s.copying.Wait()
	_ = s.input.Close()
}

// copyOutput copies until the end of the file. Past its deadline, it takes only what is waiting, which is
// at most a pipe's megabyte.
func copyOutput(from *os.File, send func([]byte)) {
	defer from.Close()
	buffer, closing := make([]byte, Chunk), false
	for left := 1 << 20; left > 0; {
		if closing {
			_ = from.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		}
		n, err := from.Read(buffer)
		if n > 0 {
			send(bytes.Clone(buffer[:n]))
		}
		switch {
		case !closing && errors.Is(err, os.ErrDeadlineExceeded):
			closing = true
		case err != nil:
			return
		case closing:
			left -= max(n, 4096) // a steady trickle must end too
		}
	}
}
