// Package history keeps the named runs' audit log, and answers what a run did.
package history

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/shim/audit"
)

// DefaultPath returns the path of the daemon's log.
func DefaultPath() (string, error) { return userdirs.State("audit", "audit.jsonl") }

// Log is the daemon's log. It is safe for concurrent use.
type Log struct{ path string }

// Health is the state of the chain.
type Health struct {
	Records uint64 `json:"records"`
	Head    string `json:"head"`
	Problem string `json:"problem,omitempty"`
}

// Open returns at once. What is wrong with the log shows in Check, Append and Health.
func Open(path string) *Log {
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	return &Log{path}
}

// Append adds a record.
func (l *Log) Append(record audit.Record) error {
	log, err := audit.Open(l.path)
	if err != nil {
		return err
	}
	return log.Append(record)
}

// Check fails unless the whole chain is intact and writable.
func (l *Log) Check() error {
	_, err := audit.Open(l.path)
	return err
}

// Health checks the log.
func (l *Log) Health() (health Health) {
	if err := l.Check(); err != nil {
		health.Problem = err.Error()
	}
	data, _ := os.ReadFile(l.path)
	summary, _ := audit.Verify(bytes.NewReader(data), "")
	health.Records, health.Head = summary.Records, summary.Head
	return health
}

// Records returns the newest matches, oldest first.
func (l *Log) Records(q Query) (records []audit.Record, err error) {
	data, err := os.ReadFile(l.path)
	if os.IsNotExist(err) {
		return nil, nil
	}
	for line := range bytes.Lines(data) {
		var record audit.Record
		if json.Unmarshal(line, &record) == nil && q.Matches(record) {
			records = append(records, record)
		}
	}
	if q.Limit > 0 {
		records = records[max(0, len(records)-q.Limit):]
	}
	return records, err
}

// Summary says what a run has done since a time.
func (l *Log) Summary(run string, since time.Time) (Summary, error) {
	records, err := l.Records(Query{Run: run, Since: since})
	tally := Tally{sum: Summary{Run: run}}
	for _, record := range records {
		tally.Add(record)
	}
	return tally.Summary(), err
}
