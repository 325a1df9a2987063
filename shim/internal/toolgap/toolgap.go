// Package toolgap appends to the toolgap file: one JSON line for each thing that an agent wanted
// and didn't get.
package toolgap

import (
	"encoding/json"
	"os"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/shim/gate"
)

// KindGitDeny is the kind of the shim's records.
const KindGitDeny = "git-deny"

// Record is one line of the toolgap file. Its kind names its format: a kind's fields never change
// their meaning.
type Record struct {
	Kind string   `json:"kind"`
	Argv []string `json:"argv"`
	Cwd  string   `json:"cwd"`
	// TS is the time in RFC 3339.
	TS   string `json:"ts"`
	Rule string `json:"rule,omitempty"`
}

// Append adds the record to $SANDBOX_TOOLGAP_FILE, if that is set. It redacts Argv, and fills in
// Cwd and TS where they are empty.
func Append(record Record) error {
	name := os.Getenv(gate.EnvToolgap)
	if name == "" {
		return nil
	}
	record.Argv = Redact(record.Argv)
	if record.Cwd == "" {
		record.Cwd, _ = os.Getwd() // a deleted folder has no name, and the record still counts
	}
	if record.TS == "" {
		record.TS = time.Now().UTC().Format(time.RFC3339)
	}
	line, err := json.Marshal(record)
	if err != nil {
		return err
	}
	// One write in append mode keeps concurrent lines whole. The raw calls keep a FIFO that nobody
	// reads from holding up the denial: os.File would wait for it.
	fd, err := syscall.Open(name, syscall.O_WRONLY|syscall.O_APPEND|syscall.O_CREAT|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	_, err = syscall.Write(fd, append(line, '\n'))
	if closeErr := syscall.Close(fd); err == nil {
		err = closeErr
	}
	return err
}
