// Package spool holds the records of what runs have done while the log could not take them.
package spool

import (
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/shim/audit"
)

func folder() (string, error) { return userdirs.State("spool") }

// Write adds a record, with the time at which it occurred.
func Write(record audit.Record) error {
	record.Occurred = time.Now().UTC()
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	spool, err := folder()
	if err != nil {
		return err
	}
	_ = os.Mkdir(spool, 0o700) // the write reports a failure
	return atomicwriter.WriteFile(filepath.Join(spool, fmt.Sprint(record.Occurred.UnixNano(), "-", record.Run)), text, 0o600)
}

// OnFailure spools a record that could not be appended, so that what has happened is never lost. What can't be
// recorded is not allowed, so a permission is spooled as failed, and still gets the error.
func OnFailure(appendErr error, record audit.Record) error {
	if appendErr == nil {
		return nil
	}
	if record.Outcome != audit.Allowed {
		return Write(record)
	}
	record.Outcome, record.Detail = audit.Failed, "it could not be recorded in time"
	_ = Write(record)
	return appendErr
}

// Read yields the files and their records, the oldest first.
func Read() iter.Seq2[string, audit.Record] {
	return func(yield func(string, audit.Record) bool) {
		spool, _ := folder()
		entries, _ := os.ReadDir(spool)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), ".") {
				continue // still being written
			}
			path := filepath.Join(spool, entry.Name())
			var record audit.Record
			text, _ := os.ReadFile(path)
			if json.Unmarshal(text, &record) == nil && !yield(path, record) {
				return
			}
		}
	}
}
