// Package checkout finds the operator's git checkouts, and runs this machine's git in them.
package checkout

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/internal/paths"
)

// Checkout is a work tree. Its paths are absolute and hold no links.
type Checkout struct {
	Top string
	// GitDir is the repository's own git folder, which its linked worktrees share. If Top's .git
	// names any other place, such as a submodule's folder, it is that .git file.
	GitDir string
}

// Find returns the checkout that a folder lies in. It runs no git, and believes nothing that an
// agent with that checkout as its workspace could have written.
func Find(folder string) (Checkout, bool) {
	top, err := filepath.Abs(folder)
	if err == nil {
		top, err = filepath.EvalSymlinks(top)
	}
	for ; err == nil; top = filepath.Dir(top) {
		dotGit := filepath.Join(top, ".git")
		if _, err := os.Lstat(dotGit); err == nil {
			record := RecordOf(dotGit)
			shared := filepath.Dir(filepath.Dir(record))
			if record == "" || paths.Within(record, top) || !isGitDir(shared) {
				return Checkout{top, dotGit}, true
			}
			return Checkout{top, shared}, true
		}
		if top == "/" {
			break
		}
	}
	return Checkout{}, false
}

// IsLinked reports whether the checkout is a linked worktree.
func (c Checkout) IsLinked() bool { return c.GitDir != filepath.Join(c.Top, ".git") }

// RecordOf returns the folder GITDIR/worktrees/NAME that a linked worktree's .git file names. It
// returns "" unless that record names the file in turn.
func RecordOf(dotGit string) string {
	record, err := filepath.EvalSymlinks(Target(dotGit))
	if err != nil || filepath.Base(filepath.Dir(record)) != "worktrees" {
		return ""
	}
	// The folders are compared, since a link or a hard link could make two .git files the same.
	here, errHere := os.Stat(filepath.Dir(dotGit))
	named, errNamed := os.Stat(filepath.Dir(Target(filepath.Join(record, "gitdir"))))
	if errHere != nil || errNamed != nil || !os.SameFile(here, named) {
		return ""
	}
	return record
}

// Target returns the path in a worktree's .git file or in its record's gitdir file. For anything but
// such a file it returns one that leads nowhere.
func Target(name string) string {
	const nowhere, maxPath = "/dev/null/none/.git", 4096
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nowhere
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nowhere
	}
	text, _ := io.ReadAll(io.LimitReader(file, maxPath))
	switch target := strings.TrimPrefix(strings.TrimRight(string(text), "\r\n"), "gitdir: "); {
	case target == "":
		return nowhere
	case filepath.IsAbs(target):
		return filepath.Clean(target)
	default:
		return filepath.Join(filepath.Dir(name), target)
	}
}

func isGitDir(folder string) bool {
	for _, name := range []string{"HEAD", "objects", "refs"} {
		if _, err := os.Lstat(filepath.Join(folder, name)); err != nil {
			return false
		}
	}
	return true
}
