package run

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/output"
	"github.com/imgtool/imgtool/run/internal/terminal"
)

// Console is the caller's end of a named run's command.
type Console struct {
	// Stdin may be nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Detach returns as soon as the command has started.
	Detach bool
	// TTY gives a new command a terminal even if the streams are none.
	TTY bool
	// Interactive keeps a detached command's input open.
	Interactive bool
	// DetachKeys, such as ctrl-p,ctrl-q, leave a command that has a terminal.
	DetachKeys string
}

func (c Console) wantsTerminal() bool {
	return c.TTY || terminal.IsTerminal(c.Stdin, c.Stdout, c.Stderr)
}

func (c Console) session() (terminal.Session, error) {
	keys, err := terminal.ParseKeys(c.DetachKeys)
	return terminal.Session{Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Detach: c.Detach, DetachKeys: keys}, err
}

func (c Console) noteDetached(name string) {
	if !c.Detach {
		fmt.Fprintf(c.Stderr, "imgtool: the run goes on; to return to it: imgtool attach %s\n", name)
	}
}

func (d *Daemon) order(ctx context.Context, name string, order api.Order) (*stream.Conn, error) {
	r, folder, err := d.find(ctx, name)
	if err != nil {
		return nil, err
	}
	if r.State == api.Exited {
		return nil, fmt.Errorf("the run %q has ended; start it with imgtool start %[1]s", name)
	}
	return api.Send(ctx, folder, order)
}

// Attach connects the console and this process's signals to a run's command. It returns the command's
// exit code, or 0 after the detach keys. Cancelling ctx has no effect once it is connected.
func (d *Daemon) Attach(ctx context.Context, name string, console Console) (int, error) {
	session, err := console.session()
	if err != nil {
		return 0, err
	}
	conn, err := d.order(ctx, name, api.Order{Attach: true})
	if err != nil {
		return 0, err
	}
	session.Redraw = true
	result, err := session.Run(conn)
	if result.Detached {
		console.noteDetached(name)
	}
	return result.Code, err
}

// Exec runs one more command in a run's container, after the launch checks, and returns its exit code.
// env holds NAME=VALUE, or NAME for this process's value. dir, if relative, starts at the workspace.
func (d *Daemon) Exec(ctx context.Context, name string, argv, env []string, dir string, console Console) (int, error) {
	command, session, err := console.exec(argv, env, dir)
	if err != nil {
		return 0, err
	}
	conn, err := d.order(ctx, name, api.Order{Exec: &command})
	if err != nil {
		return 0, err
	}
	result, err := session.Run(conn)
	return result.Code, err
}

// exec returns the two ends of one more command.
func (c Console) exec(argv, env []string, dir string) (stream.Command, terminal.Session, error) {
	command := stream.Command{Argv: argv, Dir: dir}
	session := terminal.Session{Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Owns: true, EndsInput: true}
	if c.wantsTerminal() {
		command.Terminal, command.Env = new(terminal.Size(c.Stdout)), stream.TerminalEnv()
	}
	for _, entry := range env {
		if !strings.Contains(entry, "=") {
			value, set := os.LookupEnv(entry)
			if !set {
				return command, session, fmt.Errorf("--env %q: that variable is not set; export it, or write NAME=VALUE", entry)
			}
			entry += "=" + value
		}
		command.Env = append(command.Env, entry)
	}
	return command, session, needText(command)
}

// Logs writes the last lines of a run's output, or all that is kept if lines is negative. With follow it
// goes on until the run or ctx ends.
func (d *Daemon) Logs(ctx context.Context, name string, lines int, follow bool, console Console) error {
	_, folder, err := d.find(ctx, name)
	if err != nil {
		return err
	}
	return output.Print(ctx, folder, console.Stdout, console.Stderr, lines, follow)
}
