// Package hold lets runs share a file in a workspace, so that only the last one to end removes it.
package hold

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// Hold is a shared lock on a file or folder. It ends with this process.
type Hold struct{ *os.File }

// Take holds a file. It gives fs.ErrNotExist if the last holder has just removed it.
func Take(root *os.Root, name string) (Hold, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return Hold{}, err
	}
	// The wait is bounded, since an agent can lock the file too.
	for range 100 {
		if err = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	held, _ := file.Stat()
	if current, _ := root.Stat(name); err == nil && !os.SameFile(held, current) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return Hold{}, errors.Join(err, file.Close())
	}
	return Hold{file}, nil
}

// IsLast reports whether no other run holds the file. If so, none can until Close.
func (h Hold) IsLast() bool {
	return syscall.Flock(int(h.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

// Adopt gives a file that root has made to the owner of the folder that it lies in.
func Adopt(root *os.Root, name string) error {
	info, err := root.Stat(".")
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return root.Lchown(name, int(owner.Uid), int(owner.Gid))
}
