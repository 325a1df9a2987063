package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/imgtool/imgtool/internal/history/logfiles"
)

// Rotate gives the records so far a file of their own beside the log, and returns its path. The
// chain goes on in a new file under the log's name, where other Logs follow it.
func (l *Log) Rotate() (rotated string, err error) {
	err = l.rearrange(func(file *os.File, files *logfiles.Set) error {
		if l.last.records == 0 {
			return errors.New("it has no records to rotate")
		}
		path := logfiles.Resolve(l.path)
		rotated = logfiles.RotatedName(path, l.last.records)
		next, err := l.successor(file, path+".imgtool-next")
		if err != nil {
			return err
		}
		defer next.Close()
		for _, name := range logfiles.Rotated(path) {
			// A rotation that was killed has left this.
			if logfiles.IsAt(file, name) {
				_ = os.Remove(name)
			}
		}
		point := openCheckpoint(l.path, 0)
		defer point.close()
		matched := point.matchesAll(files)
		// With a link, the log's name leads to a whole log at every moment.
		if err := os.Link(path, rotated); err != nil {
			return errors.Join(err, os.Remove(next.Name()))
		}
		if err := os.Rename(next.Name(), path); err != nil {
			return errors.Join(err, os.Remove(next.Name()), os.Remove(rotated))
		}
		if matched {
			l.restamp(point)
		}
		return syncFolder(path)
	})
	return rotated, err
}

// successor makes the file that follows the current one, and puts both on the disk. It returns the
// file locked, so that nobody appends to it before the rotation is over.
func (l *Log) successor(current *os.File, path string) (*os.File, error) {
	line, err := l.next(rotatedVersion, Record{Kind: Rotate})
	if err != nil {
		return nil, err
	}
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(current.Fd()), &stat); err != nil {
		return nil, err
	}
	_ = os.Remove(path)
	next, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	_, err = next.Write(line)
	// Whoever could write the log still can, also if root rotates it.
	err = cmp.Or(err, next.Chown(int(stat.Uid), int(stat.Gid)), next.Chmod(fs.FileMode(stat.Mode).Perm()),
		lock(next, 0), current.Sync(), next.Sync())
	if err != nil {
		return nil, errors.Join(err, next.Close(), os.Remove(path))
	}
	return next, nil
}

// Prune deletes all but the newest keep rotated files, and returns their paths. A record of each
// deletion keeps the chain intact.
func (l *Log) Prune(keep int) (deleted []string, err error) {
	if keep < 0 {
		return nil, fmt.Errorf("can't keep %d files", keep)
	}
	err = l.rearrange(func(file *os.File, files *logfiles.Set) error {
		for _, old := range files.Rotated[:max(0, len(files.Rotated)-keep)] {
			last, _, err := tail(old)
			if err != nil {
				return err
			}
			err = l.write(file, Record{Kind: Prune, Digest: last.head, Detail: fmt.Sprint("the records up to ", last.records)})
			// The record must be on the disk before the file is gone from it.
			if err := cmp.Or(err, file.Sync()); err != nil {
				return err
			}
			if err := os.Remove(old.Name()); err != nil {
				return err
			}
			deleted = append(deleted, old.Name())
		}
		return nil
	})
	return deleted, err
}

// rearrange works on the files of a log that is intact. Those of a broken one are evidence.
func (l *Log) rearrange(work func(*os.File, *logfiles.Set) error) error {
	if err := l.Check(); err != nil {
		return err
	}
	return l.explain(l.lockedFiles(0, func(file *os.File, files *logfiles.Set) error {
		if err := l.catchUp(file); err != nil {
			return err
		}
		return work(file, files)
	}))
}

// restamp carries the checkpoint over a rotation.
func (l *Log) restamp(point *checkpoint) {
	files, err := logfiles.Open(l.path)
	if err != nil {
		return
	}
	defer files.Close()
	// After an error this matches nothing.
	point.Rotated, _ = logfiles.Digest(files.Rotated)
	point.advance(files.Current)
}

func syncFolder(path string) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
