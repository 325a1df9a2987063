// Package named holds what a named run's supervisor hands to the code that every run shares.
package named

import (
	"net"
	"os"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/shim/audit"
)

// Run is a named run that is about to start.
type Run struct {
	Name string
	// Volumes is the folder in which its home and its workspace last.
	Volumes string
	// Log is the daemon's.
	Log Log
	// Answers are those that the owner has given so far.
	Answers Answers
	// Signals go to the command, in place of this process's.
	Signals <-chan os.Signal
	// Started is called once the entrypoint's checks have passed, before the command starts.
	Started func(Controls)
}

// Answers says, for a HOST:PORT in canonical form, whether the owner has allowed or denied it.
type Answers map[string]bool

// Log is an audit log.
type Log interface {
	// Check fails unless the log is writable and intact.
	Check() error
	// Append returns once the record can't be lost.
	Append(audit.Record) error
}

// Controls act on a run that has started.
type Controls interface {
	// Exec starts another command in the container, and takes over the client's connection.
	Exec(client net.Conn, command stream.Command) error
	// ImageHosts returns the egress.allow of the image's own policy.
	ImageHosts() []string
	// Answer replaces the run's answers, and returns once they are in effect.
	Answer(Answers) error
}

// Keeper is what a named run adds to its keeper.
type Keeper struct {
	Log Log
	// Answers are those that the keeper starts with.
	Answers Answers
	// AuthorityFile, if set, is kept up to date with the keeper's certificate authorities.
	AuthorityFile string
	// Made, if set, gets the keeper's Changes before keeper.New returns.
	Made func(Changes)
	// Admitted is called when the entrypoint first says hello.
	Admitted func()
}
