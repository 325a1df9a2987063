// Package terminal is the user's end of a command that runs in a named run.
package terminal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/imgtool/imgtool/internal/stream"
)

// resetModes undoes what a full-screen program has set: the cursor and its keys, the colours, the alternate screen,
// the reports of mouse and focus, bracketed paste, and the two extended keyboard protocols.
const resetModes = "\x1b[?25h\x1b[0m\x1b[?1047l\x1b[?1;1000;1002;1003;1004;1006;2004l\x1b[=0u\x1b[>4m"

// ErrOutput marks a failure to write the command's output.
var ErrOutput = errors.New("passing the command's output on")

var errEnded = errors.New("the connection to the run has ended; imgtool ps -a shows its state")

// Session connects this process's streams and signals to a command.
type Session struct {
	// Stdin may be nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Detach leaves as soon as the command has started.
	Detach bool
	// DetachKeys leave a command that has a terminal.
	DetachKeys Keys
	// Owns is set if the command is this session's own, and so gets every signal even with a terminal.
	Owns bool
	// EndsInput passes the end of the input on.
	EndsInput bool
	// Redraw has a full-screen program draw itself again.
	Redraw bool
	// Started, unless nil, is called when the command has started.
	Started func()
}

// Result says how a session ended.
type Result struct {
	Code int
	// Started is set once the command has started, and Detached if it goes on.
	Started, Detached bool
	// Lost is set if the connection has ended with no exit code.
	Lost bool
}

// IsTerminal reports whether all the streams are terminals.
func IsTerminal(streams ...any) bool {
	for _, s := range streams {
		if file, ok := s.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
			return false
		}
	}
	return true
}

// Size returns the size of the terminal that out is, or else the usual one.
func Size(out io.Writer) stream.Size {
	var cols, rows int
	if file, ok := out.(*os.File); ok {
		cols, rows, _ = term.GetSize(int(file.Fd()))
	}
	return stream.Size{Rows: uint16(cmp.Or(rows, 24)), Cols: uint16(cmp.Or(cols, 80))}
}

type received struct {
	stream.Frame
	err error
}

// Run lasts until the command ends or the session detaches. It closes the connection.
func (s Session) Run(command *stream.Conn) (result Result, err error) {
	defer command.Close()
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	// Asking for SIGHUP would undo nohup.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	defer signal.Stop(signals)
	done, taken, detached := make(chan struct{}), make(chan struct{}, 1), make(chan struct{})
	defer close(done)
	onTerminal := IsTerminal(s.Stdout)
	events := s.receive(command, taken, done)

	for hasTerminal := false; ; {
		select {
		case <-detached:
			return Result{Started: true, Detached: true}, nil
		case got := <-signals:
			number := got.(syscall.Signal)
			switch {
			case number == syscall.SIGWINCH:
				if hasTerminal {
					_ = command.Send(stream.Value(stream.Resize, Size(s.Stdout)))
				}
			case number == syscall.SIGHUP || hasTerminal && !s.Owns:
				return Result{Code: 128 + int(number), Started: result.Started, Detached: true}, nil
			default:
				_ = command.Send(stream.Value(stream.Signal, number))
			}
		case event := <-events:
			if event.Kind == stream.Started && !result.Started && s.Started != nil {
				s.Started()
			}
			switch result.Lost = errors.Is(event.err, errEnded); {
			case result.Lost && s.Owns && result.Started:
				result.Code = 128 + int(syscall.SIGKILL) // it has ended with its container
				return result, nil
			case onTerminal && errors.Is(event.err, syscall.EIO):
				// The terminal has closed, and its SIGHUP is still on the way.
				return Result{Code: 128 + int(syscall.SIGHUP), Started: result.Started, Detached: true}, nil
			case event.err != nil:
				return result, event.err
			case event.Kind == stream.Exit:
				err = event.Decode(&result.Code)
				return result, err
			case s.Detach:
				return Result{Started: true, Detached: true}, nil
			}
			result.Started = true
			_ = event.Decode(&hasTerminal)
			if hasTerminal {
				restore := s.takeTerminal(command)
				defer func() { restore(result.Detached || err != nil) }()
			}
			if s.Stdin != nil {
				go s.sendInput(command, hasTerminal, taken, detached, done)
			}
		}
	}
}

// receive prints the command's output, and delivers its start and its end.
func (s Session) receive(command *stream.Conn, taken chan<- struct{}, done <-chan struct{}) <-chan received {
	events := make(chan received)
	go func() {
		// Until the command starts, a terminal's output is imgtool's own.
		for stdout := s.Stderr; ; {
			f, err := stream.Read(command)
			if err != nil {
				err = errEnded
			} else if err = f.Print(stdout, s.Stderr); err != nil {
				err = fmt.Errorf("%w: %w", ErrOutput, err)
			}
			switch {
			case err != nil || f.Kind == stream.Exit || f.Kind == stream.Started:
				select {
				case events <- received{f, err}:
				case <-done:
				}
				if stdout = s.Stdout; err != nil || f.Kind == stream.Exit || s.Detach {
					return
				}
			case f.Kind == stream.Taken && len(taken) == 0:
				taken <- struct{}{}
			}
		}
	}()
	return events
}

// takeTerminal lends this process's terminal to the command. If the command doesn't get to tidy the
// screen, restore does.
func (s Session) takeTerminal(command *stream.Conn) (restore func(tidy bool)) {
	if !IsTerminal(s.Stdin, s.Stdout) {
		return func(bool) {}
	}
	fd := int(s.Stdin.(*os.File).Fd())
	before, err := term.MakeRaw(fd)
	size := Size(s.Stdout)
	if s.Redraw {
		// A program draws itself again only if the size has changed.
		_ = command.Send(stream.Value(stream.Resize, stream.Size{Rows: size.Rows + 1, Cols: size.Cols + 1}))
		time.Sleep(100 * time.Millisecond)
	}
	_ = command.Send(stream.Value(stream.Resize, size))
	return func(tidy bool) {
		if tidy {
			fmt.Fprint(s.Stdout, resetModes, "\r\n")
		}
		if err == nil {
			_ = term.Restore(fd, before)
		}
	}
}

func (s Session) sendInput(command *stream.Conn, hasTerminal bool, taken <-chan struct{}, detached chan<- struct{}, done <-chan struct{}) {
	keys := watcher{keys: s.DetachKeys}
	for buffer := make([]byte, stream.Chunk); ; {
		n, err := s.Stdin.Read(buffer)
		data, detach := buffer[:n], false
		if hasTerminal {
			data, detach = keys.filter(data)
		}
		if len(data) > 0 && command.Send(stream.Frame{Kind: stream.Stdin, Data: data}) == nil {
			select {
			case <-taken:
			case <-done:
				return
			}
		}
		if errors.Is(err, io.EOF) && s.EndsInput {
			_ = command.Send(stream.Frame{Kind: stream.Stdin})
		}
		if detach {
			close(detached)
		}
		if detach || err != nil {
			return
		}
	}
}
