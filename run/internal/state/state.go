// Package state lays out the folders of the daemon and of the named runs. Only their owner can enter
// them, and no container may share them.
package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/internal/userdirs"
)

// Folder is the daemon's or a run's. The process that it belongs to holds a lock on it, so the kernel
// says whether that process lives, also after kill -9 or a reboot.
type Folder string

// The files of a Folder.
const (
	// Token is the daemon's.
	Token = "token"
	// Errors takes the process's standard error.
	Errors = "errors.log"
	// Record is the daemon's record of a run. Without it, the folder is no run.
	Record  = "run.json"
	Volumes = "volumes"
	Output  = "output"
)

// ErrLocked is a Folder whose process lives.
var ErrLocked = errors.New("another process holds its lock")

// Daemon returns the daemon's folder.
func Daemon() (Folder, error) {
	path, err := userdirs.State("daemon")
	return Folder(path), err
}

// Runs returns the folder that holds the runs' folders.
func Runs() (string, error) { return userdirs.State("runs") }

var nameForm = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,62}$`)

// Run returns a run's folder. It refuses a name that can't be part of a path and of a git ref.
func Run(name string) (Folder, error) {
	if !nameForm.MatchString(name) || strings.Contains(name, "..") || strings.HasSuffix(name, ".") || strings.HasSuffix(name, ".lock") {
		return "", fmt.Errorf("%q is no name for a run; use up to 63 letters, digits, - and _, and dots where git allows them", name)
	}
	runs, err := Runs()
	return Folder(filepath.Join(runs, name)), err
}

// Path returns a path in the folder.
func (f Folder) Path(elements ...string) string {
	return filepath.Join(string(f), filepath.Join(elements...))
}

// Lock makes the folder if need be, and locks it until the file and its copies are closed.
func (f Folder) Lock() (*os.File, error) {
	// IsLocked takes the lock for a moment.
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if err := os.MkdirAll(string(f), 0o700); err != nil {
			return nil, fmt.Errorf("%w; set XDG_STATE_HOME to a writable folder", err)
		}
		lock, err := cache.Lock(string(f), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			return lock, err
		}
	}
	return nil, ErrLocked
}

// IsLocked reports whether the folder's process lives. In doubt it does.
func (f Folder) IsLocked() bool {
	lock, err := cache.Lock(string(f), syscall.LOCK_SH|syscall.LOCK_NB)
	if err == nil {
		_ = lock.Close()
	}
	return err != nil && !errors.Is(err, fs.ErrNotExist)
}

// AwaitRemoval returns once the locked folder has been deleted or replaced. Nobody could find its process
// after that.
func (f Folder) AwaitRemoval(lock *os.File) {
	locked, _ := lock.Stat()
	for range time.Tick(2 * time.Second) {
		if current, err := os.Stat(string(f)); errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(locked, current) {
			return
		}
	}
}
