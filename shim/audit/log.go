package audit

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

// lockTimeout bounds the wait for another keeper that has stopped while it holds the log.
const lockTimeout = 30 * time.Second

// Log appends to a log file, which other processes may share. It opens the file anew for each
// record, so that it notices one that was replaced or removed.
type Log struct {
	path string

	mu    sync.Mutex
	chain chain
	// size and sum describe the bytes that are known to be intact. Comparing sum is many times
	// faster than following the chain again, and its seed is this process's secret.
	size int64
	sum  maphash.Hash
}

// Open creates the log if need be, and fails unless it is writable and intact.
func Open(path string) (*Log, error) {
	l := &Log{path: path, chain: chain{head: noHash}}
	if err := l.locked(os.O_CREATE, l.catchUp); err != nil {
		return nil, err
	}
	return l, nil
}

// Check fails unless the log is writable and all of it is intact.
func (l *Log) Check() error {
	return l.locked(0, func(file *os.File) error {
		var sum maphash.Hash
		sum.SetSeed(l.sum.Seed())
		if _, err := io.Copy(&sum, io.NewSectionReader(file, 0, l.size)); err != nil {
			return err
		}
		if sum.Sum64() != l.sum.Sum64() {
			return l.locate(file)
		}
		return l.catchUp(file)
	})
}

// Append adds a record. Once it returns, the record survives the end of this process; that of a
// push that is about to go upstream survives a power cut too.
func (l *Log) Append(record Record) error {
	return l.locked(0, func(file *os.File) error {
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
	})
}

func (l *Log) locked(flag int, work func(*os.File) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|flag, 0o600)
	if err == nil {
		defer file.Close()
		if err = lock(file); err == nil {
			err = work(file)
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

func lock(file *os.File) error {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", file.Name())
	}
	for deadline := time.Now().Add(lockTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
	}
	return fmt.Errorf("another process has kept %s locked for %v", file.Name(), lockTimeout)
}

// catchUp follows what other keepers have appended, and drops a record that a killed one
// left unfinished.
func (l *Log) catchUp(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() < l.size {
		return l.locate(file)
	}
	if info.Size() == l.size {
		return nil
	}
	before, unended := l.chain, false
	torn, err := l.chain.follow(io.NewSectionReader(file, l.size, info.Size()-l.size), func(line []byte) {
		if unended = line[len(line)-1] != '\n'; !unended {
			before = l.chain
			l.keep(line)
		}
	})
	switch {
	case errors.Is(err, ErrBroken):
		return l.locate(file)
	case err != nil:
		return err
	case unended:
		// A whole record that lacks only its newline is kept.
		l.chain = before
		if _, err := file.WriteString("\n"); err != nil {
			return err
		}
		return l.catchUp(file)
	case torn > 0:
		if err := file.Truncate(l.size); err != nil {
			return err
		}
		return l.write(file, Record{Kind: Recovery, Detail: fmt.Sprintf("dropped %d bytes of a record that was never finished", torn)})
	}
	return nil
}

// locate names the first break in a file that is known to have one.
func (l *Log) locate(file *os.File) error {
	_, err := Verify(io.NewSectionReader(file, 0, 1<<62), l.chain.head)
	if err == nil {
		return &Break{l.chain.records, "the file changed while it was read"}
	}
	return err
}

func (l *Log) write(file *os.File, record Record) error {
	record.Version, record.Seq, record.Prev, record.TS = Version, l.chain.records+1, l.chain.head, time.Now().UTC()
	line, err := record.encode()
	if err != nil {
		return err
	}
	if _, err := file.Write(line); err != nil {
		// A full disk may have taken part of it.
		_ = file.Truncate(l.size)
		return err
	}
	l.chain.accept(line)
	l.keep(line)
	return nil
}

func (l *Log) keep(data []byte) {
	_, _ = l.sum.Write(data)
	l.size += int64(len(data))
}
