package audit

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/internal/history/logfiles"
)

// checkpointFormat starts the file. Any other is overwritten, at the cost of reading the log once.
var checkpointFormat = [16]byte([]byte("imgtool audit 1\n"))

// checkpoint is a file beside a log that says that only a Log has changed the log since a reading
// began, and whether that reading found it intact. Writers keep Current up to date, and only while
// it matches: after any other change it never matches again.
//
// It is read and written under the log's lock. A nil checkpoint vouches for nothing.
type checkpoint struct {
	file *os.File
	checkpointData
}

type checkpointData struct {
	Format [16]byte
	// Boot ends a checkpoint's life with the kernel's: a power cut may keep a stamp and lose the data.
	Boot    [36]byte
	Reading [16]byte
	Intact  bool
	// RereadAt is in seconds since 1970.
	RereadAt int64
	Current  logfiles.Stamp
	Rotated  [sha256.Size]byte
}

// openCheckpoint returns nil unless the file is this user's alone. The folder may be a shared one.
func openCheckpoint(log string, flag int) *checkpoint {
	file, err := os.OpenFile(logfiles.Checkpoint(log), os.O_RDWR|syscall.O_NOFOLLOW|flag, 0o600)
	if err != nil {
		return nil
	}
	var stat syscall.Stat_t
	if syscall.Fstat(int(file.Fd()), &stat) != nil || stat.Mode != syscall.S_IFREG|0o600 ||
		int(stat.Uid) != os.Geteuid() || stat.Nlink != 1 {
		_ = file.Close()
		return nil
	}
	c := &checkpoint{file: file}
	err = binary.Read(file, binary.LittleEndian, &c.checkpointData)
	if err != nil || c.Format != checkpointFormat || c.Boot != bootID() {
		c.checkpointData = checkpointData{}
	}
	return c
}

func (c *checkpoint) close() {
	if c != nil {
		_ = c.file.Close()
	}
}

// save may fail, since what it leaves behind then vouches for no more than it did.
func (c *checkpoint) save() {
	_ = binary.Write(io.NewOffsetWriter(c.file, 0), binary.LittleEndian, &c.checkpointData)
}

func (c *checkpoint) matches(current *os.File) bool {
	if c == nil {
		return false
	}
	stamp, err := logfiles.StampOf(current)
	// Whole seconds are the mark of a file system whose clock is too coarse.
	return err == nil && stamp == c.Current && stamp.Changed%int64(time.Second) != 0
}

func (c *checkpoint) matchesAll(files *logfiles.Set) bool {
	digest, err := logfiles.Digest(files.Rotated)
	return err == nil && c.matches(files.Current) && digest == c.Rotated
}

// begin notes that a reading of the files is about to start, and returns its name.
func (c *checkpoint) begin(files *logfiles.Set) (reading [16]byte) {
	if c == nil {
		return reading
	}
	// Readers of the same files share a name, or each would undo the work of the one before.
	if c.matchesAll(files) {
		return c.Reading
	}
	_, _ = rand.Read(reading[:])
	c.checkpointData = checkpointData{Format: checkpointFormat, Boot: bootID(), Reading: reading,
		RereadAt: time.Now().Add(rereadEvery).Unix()}
	// After an error these match nothing.
	c.Current, _ = logfiles.StampOf(files.Current)
	c.Rotated, _ = logfiles.Digest(files.Rotated)
	c.save()
	return reading
}

// advance takes in a Log's own change. Before Linux 6.13, all changes within one tick of the clock
// get the same times, so it first sets the file's to one that no write would give it.
func (c *checkpoint) advance(current *os.File) {
	stamp, err := logfiles.StampOf(current)
	if err != nil || os.Chtimes(current.Name(), time.Time{}, time.Unix(0, stamp.Modified-1)) != nil {
		return
	}
	c.Current, _ = logfiles.StampOf(current)
	if c.Current.Modified == stamp.Modified-1 {
		c.save()
	}
}
