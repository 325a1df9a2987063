// Package spool holds the records of what a run has done while the daemon could not take them.
package spool

import (
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/run/internal/state"
	"github.com/imgtool/imgtool/shim/audit"
)

// Write adds a record, with the time at which it occurred.
func Write(run state.Folder, record audit.Record) error {
	record.Occurred = time.Now().UTC()
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	_ = os.Mkdir(run.Path(state.Spool), 0o700) // the write reports a failure
	return atomicwriter.WriteFile(run.Path(state.Spool, fmt.Sprintf("%d-%s", record.Occurred.UnixNano(), record.Kind)), text, 0o600)
}

// OnFailure spools a record that could not be appended, unless it is a permission: what can't be recorded
// is not allowed, but what has happened is never lost.
func OnFailure(appendErr error, run state.Folder, record audit.Record) error {
	if appendErr == nil || record.Outcome == audit.Allowed {
		return appendErr
	}
	return Write(run, record)
}

// Read yields the files and their records, the oldest first.
func Read(run state.Folder) iter.Seq2[string, audit.Record] {
	return func(yield func(string, audit.Record) bool) {
		entries, _ := os.ReadDir(run.Path(state.Spool))
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), ".") {
				continue // still being written
			}
			path := run.Path(state.Spool, entry.Name())
			var record audit.Record
			text, _ := os.ReadFile(path)
			if json.Unmarshal(text, &record) == nil && !yield(path, record) {
				return
			}
		}
	}
}
