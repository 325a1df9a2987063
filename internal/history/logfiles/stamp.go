package logfiles

import (
	"crypto/sha256"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Stamp changes when a file does. A program can set the time of modification back, but not Changed.
type Stamp struct {
	Device, Inode           uint64
	Size, Modified, Changed int64
}

// StampOf returns an open file's stamp.
func StampOf(file *os.File) (Stamp, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	//nolint:unconvert // The device's type differs between systems.
	return Stamp{uint64(stat.Dev), stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}, err
}

// Digest returns one value that changes with the stamp of any of the files.
func Digest(files []*os.File) (digest [sha256.Size]byte, err error) {
	var all []byte
	for _, file := range files {
		stamp, err := StampOf(file)
		if err != nil {
			return digest, err
		}
		all = fmt.Append(all, stamp)
	}
	return sha256.Sum256(all), nil
}
