package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/internal/history/logfiles"
)

// lockTimeout bounds the wait for another keeper that has stopped while it holds the log.
const lockTimeout = 30 * time.Second

// Log appends to a log file, which other processes may share. It opens the file anew for each
// record, so that it notices one that was replaced or removed.
type Log struct {
	path string

	mu   sync.Mutex
	last position
	// rereadAt is when Check next has the whole log read, whatever the checkpoint says.
	rereadAt time.Time
}

// Open creates the log if need be, and fails unless it is writable and intact.
func Open(path string) (*Log, error) {
	l := &Log{path: path, last: position{head: noHash}, rereadAt: time.Now().Add(rereadEvery)}
	if err := l.explain(l.check(os.O_CREATE)); err != nil {
		return nil, err
	}
	return l, nil
}

// Check fails unless the log is writable and all of it is intact, rotated files included. It reads
// a large log only if something other than a Log has changed it, and nobody's Append waits for that.
func (l *Log) Check() error { return l.explain(l.check(0)) }

// Append adds a record. Once it returns, the record survives the end of this process; that of a
// push that is about to go upstream survives a power cut too.
func (l *Log) Append(record Record) error {
	return l.explain(l.locked(0, func(file *os.File) error {
		if err := l.catchUp(file); err != nil {
			return err
		}
		if err := l.write(file, record); err != nil {
			return err
		}
		if record.Kind == Push && record.Outcome == Allowed {
			return file.Sync()
		}
		return nil
	}))
}

// Head returns the number and hash of the last record that this Log has seen.
func (l *Log) Head() (records uint64, hash string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last.records, l.last.head
}

// explain words an error for the user. It may read the whole log, so no lock must be held.
func (l *Log) explain(err error) error {
	if errors.Is(err, errSuspect) {
		if err = l.reread(); err == nil {
			records, _ := l.Head()
			err = &Break{records, "the file changed while it was read"}
		}
	}
	switch {
	case errors.Is(err, ErrBroken):
		return fmt.Errorf("the audit log %s is broken at %w; leave that file as it is, and name a new one", l.path, err)
	case err != nil:
		return fmt.Errorf("writing the audit log: %w", err)
	}
	return nil
}

func (l *Log) locked(flag int, work func(*os.File) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		file, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|flag, 0o600)
		if errors.Is(err, fs.ErrNotExist) && len(logfiles.Rotated(l.path)) > 0 {
			return errSuspect
		} else if err != nil {
			return err
		}
		// A rotation may have taken the file away during the wait.
		if err = lock(file, time.Millisecond); err == nil && !logfiles.IsAt(file, l.path) {
			_ = file.Close()
			continue
		}
		if err == nil {
			err = work(file)
		}
		_ = file.Close()
		return err
	}
}

func lock(file *os.File, pause time.Duration) error {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", file.Name())
	}
	for deadline := time.Now().Add(lockTimeout); time.Now().Before(deadline); time.Sleep(pause) {
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
	}
	return fmt.Errorf("another process has kept %s locked for %v", file.Name(), lockTimeout)
}

// next returns the line of the record that follows the last.
func (l *Log) next(version int, record Record) ([]byte, error) {
	record.Version, record.Seq, record.Prev, record.TS = version, l.last.records+1, l.last.head, time.Now().UTC()
	return record.encode()
}

func (l *Log) write(file *os.File, record Record) error {
	line, err := l.next(Version, record)
	if err != nil {
		return err
	}
	point := openCheckpoint(l.path, 0)
	defer point.close()
	matched := point.matches(file)
	if _, err := file.Write(line); err != nil {
		// A full disk may have taken part of it.
		_ = file.Truncate(l.last.end)
		return err
	}
	if matched {
		point.advance(file)
	}
	hash, _ := sealOf(line[:len(line)-1])
	l.last = position{l.last.records + 1, hash, l.last.end + int64(len(line))}
	return nil
}
