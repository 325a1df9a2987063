package agentrun

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/paths"
)

// texts is a private folder of files that imgtool writes for a launch, and mounts read-only.
type texts struct {
	folder string
	launch *engine.Launch
}

// mount shows a text at target, unless it is empty or a mount of the user's covers that place.
func (t texts) mount(target string, text []byte) error {
	if len(text) == 0 || t.isCovered(target) {
		return nil
	}
	return t.overlay(target, text)
}

func (t texts) isCovered(target string) bool {
	return slices.ContainsFunc(t.launch.Mounts, func(mount engine.Mount) bool { return paths.Within(target, mount.Target) })
}

// overlay shows a text at target, even inside another mount.
func (t texts) overlay(target string, text []byte) error { return writeReadable(t.add(target), text) }

// mountFolder shows a folder of files, which are given by their paths in it.
func (t texts) mountFolder(target string, files map[string]string) (err error) {
	if len(files) == 0 {
		return nil
	}
	folder := t.add(target)
	for name, text := range files {
		name = filepath.Join(folder, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o700), writeReadable(name, []byte(text)))
	}
	return errors.Join(err, filepath.WalkDir(folder, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = os.Chmod(name, 0o755) //nolint:gosec // it lies in a private folder
		}
		return err
	}))
}

// add adds a mount, and returns its source for the caller to make.
func (t texts) add(target string) string {
	source := filepath.Join(t.folder, strconv.Itoa(len(t.launch.Mounts)))
	t.launch.Mounts = append(slices.Clip(t.launch.Mounts), engine.Mount{Source: source, Target: target, ReadOnly: true})
	return source
}

// writeReadable writes a file that the container's user can read, whatever the umask.
func writeReadable(name string, text []byte) error {
	return errors.Join(os.WriteFile(name, text, 0o600), os.Chmod(name, 0o444))
}
