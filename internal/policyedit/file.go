package policyedit

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// rewrite replaces a file's text in one step. The file keeps its mode and owner, and a link to it stays.
func rewrite(name string, change func(text string) (string, error)) error {
	name, err := filepath.EvalSymlinks(name)
	if err != nil {
		return err
	}
	// The lock is on the folder, since the file is replaced.
	folder, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	// A file that is read-only is meant to stay as it is.
	file, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return errors.Join(err, errors.New("it is not a regular file"))
	}
	old, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	text, err := change(string(old))
	if err != nil || text == string(old) {
		return err
	}
	return replace(name, text, info)
}

func replace(name, text string, old os.FileInfo) error {
	file, err := os.CreateTemp(filepath.Dir(name), ".imgtool-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	owner := old.Sys().(*syscall.Stat_t)
	_, err = file.WriteString(text)
	err = errors.Join(err, file.Chown(int(owner.Uid), int(owner.Gid)), file.Chmod(old.Mode()), file.Sync(), file.Close())
	if err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}
