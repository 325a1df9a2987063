package audit

import (
	"errors"
	"os"
	"time"

	"github.com/imgtool/imgtool/internal/history/logfiles"
)

const (
	// smallLog is the size up to which reading a log costs too little to keep a checkpoint.
	smallLog = 256 << 10
	// tick is more than the longest tick of the clock that stamps files.
	tick = 20 * time.Millisecond
	// rereadEvery bounds the life of damage that leaves no stamp, as from a failing disk.
	rereadEvery = time.Hour
)

// check takes the checkpoint's word if it can, and otherwise reads the log.
func (l *Log) check(flag int) error {
	var vouched, worthCheckpoint bool
	ask := func(file *os.File, files *logfiles.Set) error {
		point := openCheckpoint(l.path, 0)
		defer point.close()
		worthCheckpoint = isWorthCheckpoint(files)
		vouched = worthCheckpoint && point.matchesAll(files) && point.Intact
		if !vouched {
			return nil
		}
		if now := time.Now(); now.After(l.rereadAt) || now.Unix() > point.RereadAt {
			l.rereadAt = now.Add(rereadEvery)
			point.RereadAt = l.rereadAt.Unix()
			point.save()
			go func() { _ = l.reread() }()
		}
		return l.catchUp(file)
	}
	if err := l.lockedFiles(flag, ask); err != nil || vouched {
		return err
	}
	if !worthCheckpoint {
		return l.read(false)
	}
	// Of many launches at once, one reads and the others take its word.
	turn := openCheckpoint(l.path, os.O_CREATE)
	defer turn.close()
	if turn != nil {
		// If the other has stopped, this one reads for itself.
		_ = lock(turn.file, tick)
		if err := l.lockedFiles(0, ask); err != nil || vouched {
			return err
		}
	}
	return l.read(turn != nil)
}

func (l *Log) lockedFiles(flag int, work func(*os.File, *logfiles.Set) error) error {
	return l.locked(flag, func(file *os.File) error {
		files, err := logfiles.Open(l.path)
		if err != nil {
			return err
		}
		defer files.Close()
		return work(file, files)
	})
}

func isWorthCheckpoint(files *logfiles.Set) bool {
	var size int64
	for _, file := range files.All() {
		stamp, err := logfiles.StampOf(file)
		if err != nil || !stampsAreSound(file) {
			return false
		}
		size += stamp.Size
	}
	return size > smallLog
}

// read verifies the log as it is now, and holds the lock only before and after. If anything but a
// Log changes the files meanwhile, the checkpoint won't match, and the next check reads again.
func (l *Log) read(vouch bool) error {
	var files *logfiles.Set
	var reading [16]byte
	var last position
	err := l.locked(0, func(file *os.File) (err error) {
		if last, _, err = tail(file); err != nil {
			return err
		}
		if files, err = logfiles.Open(l.path); err == nil {
			// Another keeper may replace an unfinished record after the last.
			files.Limit = last.end
			if vouch {
				point := openCheckpoint(l.path, 0)
				defer point.close()
				reading = point.begin(files)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	defer files.Close()
	if vouch {
		// An edit in the tick of the last change may leave the stamps alone, so let it come first.
		time.Sleep(tick)
	}
	if _, err := Verify(files, ""); err != nil {
		return err
	}
	return l.locked(0, func(file *os.File) error {
		point := openCheckpoint(l.path, 0)
		defer point.close()
		if vouch && point != nil && point.Reading == reading {
			point.Intact = true
			point.save()
		}
		return l.catchUp(file)
	})
}

// reread verifies the log with no lock and no checkpoint. It deletes the checkpoint of a broken
// log, so that every keeper's next check finds the break.
func (l *Log) reread() error {
	_, head := l.Head()
	files, err := logfiles.Open(l.path)
	if err != nil {
		return err
	}
	defer files.Close()
	if _, err = Verify(files, head); errors.Is(err, ErrBroken) {
		_ = os.Remove(logfiles.Checkpoint(l.path))
	}
	return err
}
