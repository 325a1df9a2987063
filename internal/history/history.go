// Package history keeps the named runs' audit log, and answers what a run did.
package history

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/imgtool/imgtool/internal/history/logfiles"
	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/shim/audit"
)

const (
	// rotateSize holds about 200,000 records.
	rotateSize = 64 << 20
	// slowCheck is more than a check takes that reads no records.
	slowCheck = 100 * time.Millisecond
)

// DefaultPath returns the path of the daemon's log.
func DefaultPath() (string, error) { return userdirs.State("audit", "audit.jsonl") }

// Log is the daemon's log, which has a folder to itself. It is safe for concurrent use.
type Log struct {
	path       string
	rotateSize int64
	index      index

	// checking is held for a whole check, which may be long, and rotating for a rotation.
	checking, rotating sync.Mutex
	// brokenFiles are the stamps with which the log was last found broken.
	brokenFiles [sha256.Size]byte
	rotateAfter time.Time

	mu sync.Mutex
	// log is nil until the log has been found intact, and problem is the last check's result.
	log     *audit.Log
	problem error
	// restUntil keeps Health from reading all the time a log that can have no checkpoint.
	restUntil time.Time
}

// Health is the state of the chain. With a problem, Records and Head are the last that were seen.
type Health struct {
	Records uint64 `json:"records"`
	Head    string `json:"head"`
	Problem string `json:"problem,omitempty"`
}

// Open returns at once. What is wrong with the log shows in Check, Append and Health.
func Open(path string) *Log {
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	return &Log{path: path, rotateSize: rotateSize}
}

func (l *Log) state() (*audit.Log, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log, l.problem
}

// Append adds a record. It waits for a check only if the log is not known to be in order.
func (l *Log) Append(record audit.Record) error {
	log, problem := l.state()
	if log == nil || problem != nil || !exists(l.path) {
		if err := l.Check(); err != nil {
			return err
		}
		log, _ = l.state()
	}
	if err := log.Append(record); err != nil {
		return l.advise(err)
	}
	l.rotate(log)
	return nil
}

// rotate rotates a file that is full. A failure loses nothing: the file grows until the next try.
func (l *Log) rotate(log *audit.Log) {
	if !l.rotating.TryLock() {
		return
	}
	defer l.rotating.Unlock()
	if info, err := os.Stat(l.path); err != nil || info.Size() < l.rotateSize || time.Now().Before(l.rotateAfter) {
		return
	}
	if _, err := log.Rotate(); err != nil {
		l.rotateAfter = time.Now().Add(time.Minute)
	}
}

// Check fails unless the whole chain is intact and writable. It starts a new chain once all of the
// log's files are gone.
func (l *Log) Check() error {
	l.checking.Lock()
	defer l.checking.Unlock()
	log, before := l.state()
	stamps := l.stamps()
	if errors.Is(before, audit.ErrBroken) && stamps == l.brokenFiles {
		return before
	}
	start := time.Now()
	log, err := l.check(log)
	if errors.Is(err, audit.ErrBroken) || errors.Is(before, audit.ErrBroken) {
		l.brokenFiles = stamps
		l.index.stale.Store(true)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.log, l.problem, l.restUntil = log, l.advise(err), time.Time{}
	if took := time.Since(start); err == nil && took > slowCheck && !exists(logfiles.Checkpoint(l.path)) {
		l.restUntil = time.Now().Add(20 * took)
	}
	return l.problem
}

// check returns the log to use from now on.
func (l *Log) check(log *audit.Log) (*audit.Log, error) {
	if log != nil && (exists(l.path) || len(logfiles.Rotated(l.path)) > 0) {
		return log, log.Check()
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return log, fmt.Errorf("writing the audit log: %w", err)
	}
	fresh, err := audit.Open(l.path)
	if err != nil {
		return log, err
	}
	if log != nil {
		// Otherwise deleting the log would leave no trace.
		if records, head := log.Head(); records > 0 {
			err = fresh.Append(audit.Record{Kind: audit.Recovery, Digest: head,
				Detail: fmt.Sprintf("the log before this one was moved away or deleted after record %d", records)})
		}
	}
	return fresh, err
}

// stamps returns zeros for a log that can't be opened.
func (l *Log) stamps() (digest [sha256.Size]byte) {
	if files, err := logfiles.Open(l.path); err == nil {
		defer files.Close()
		digest, _ = logfiles.Digest(files.All())
	}
	return digest
}

// advise replaces the advice for a broken log, since the user can't name another.
func (l *Log) advise(err error) error {
	if found, ok := errors.AsType[*audit.Break](err); ok {
		return fmt.Errorf("the audit log %s is broken at %w; see imgtool audit show, then move the folder %s "+
			"elsewhere to keep it as evidence, and a new log starts", l.path, found, filepath.Dir(l.path))
	}
	return err
}

// Health checks the log. It is cheap enough to call every second, on any file system.
func (l *Log) Health() (health Health) {
	l.mu.Lock()
	resting := time.Now().Before(l.restUntil)
	l.mu.Unlock()
	if !resting {
		_ = l.Check()
	}
	log, problem := l.state()
	if log != nil {
		health.Records, health.Head = log.Head()
	}
	if problem != nil {
		health.Problem = problem.Error()
	}
	return health
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
