// Package journal records the keeper's events. It masks secrets, bounds what an agent can make a
// record hold, and writes the audit log and the operator's notices.
package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/oneline"
)

// The most that a record holds of one text, and of one command line's words.
const (
	maxText  = 2 << 10
	maxWords = 64
)

// Journal records one keeper's events.
type Journal struct {
	// Run is the name in every record, and each record goes to all of Logs.
	Run  string
	Logs []named.Log

	secrets *secrets.Set

	mu      sync.Mutex
	notices io.Writer
}

// Open returns a journal. The log's path may be empty, and notices nil.
func Open(path string, notices io.Writer, masked *secrets.Set) (*Journal, error) {
	j := &Journal{Run: strings.ToLower(rand.Text()[:8]), secrets: masked, notices: notices}
	if path == "" {
		return j, nil
	}
	log, err := audit.Open(path)
	j.Logs = []named.Log{log}
	return j, err
}

// Check fails unless the log is intact and writable.
func (j *Journal) Check() error { return j.each(named.Log.Check) }

// CheckQuietly is Check with no notice, for a caller that keeps trying.
func (j *Journal) CheckQuietly() (err error) {
	for _, log := range j.Logs {
		err = errors.Join(err, log.Check())
	}
	return err
}

// Record writes a record, and returns once it is in the log. After an error, the caller must not go
// on to do what the record describes.
func (j *Journal) Record(record audit.Record) error {
	record.Run = j.Run
	if len(record.Argv) > maxWords {
		record.Argv = append(record.Argv[:maxWords:maxWords], "…")
	}
	texts := []*string{&record.Target, &record.Detail, &record.Cwd, &record.Rule, &record.Allow}
	for i := range record.Argv {
		texts = append(texts, &record.Argv[i])
	}
	for _, text := range texts {
		*text = j.secrets.Mask(*text)
		if len(*text) > maxText {
			*text = (*text)[:maxText] + "…"
		}
	}
	if !record.Inside && (record.Outcome == audit.Refused || record.Outcome == audit.Failed || record.Outcome == audit.Unknown) {
		j.notice(record.Describe())
	}
	return j.each(func(log named.Log) error { return log.Append(record) })
}

// Note records something that has already happened. There is nothing left to stop, so an error only
// becomes a notice.
func (j *Journal) Note(record audit.Record) { _ = j.Record(record) }

// Warn tells the operator of a risk in the policy.
func (j *Journal) Warn(text string) { j.notice("warning: " + oneline.Text(text)) }

func (j *Journal) each(use func(named.Log) error) (err error) {
	for _, log := range j.Logs {
		err = errors.Join(err, use(log))
	}
	if err != nil {
		j.notice(oneline.Text(err.Error()))
	}
	return err
}

func (j *Journal) notice(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.notices != nil {
		fmt.Fprintln(j.notices, "deny-gate-keeper:", line)
	}
}
