// Package userpolicy keeps a policy for each of the operator's checkouts. They lie outside the
// checkouts, and are found by a checkout's place, so nothing in a repository can change or choose one.
package userpolicy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/imgtool/imgtool/internal/checkout"
	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/internal/userdirs"
)

// Folder returns the folder of all the policies.
func Folder() (string, error) { return userdirs.Config("policies") }

// pathOf returns the place of a checkout's policy. Linked worktrees share their repository's.
func pathOf(c checkout.Checkout) (string, error) {
	folder, err := Folder()
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("%s-%.8x.yaml", filepath.Base(filepath.Dir(c.GitDir)), sha256.Sum256([]byte(c.GitDir)))
	return filepath.Join(folder, name), nil
}

// refuseInside refuses a policy that a pull could change, as in a repository of dotfiles.
func refuseInside(name string, c checkout.Checkout) error {
	resolved, err := filepath.EvalSymlinks(name)
	for err != nil && name != "/" {
		name = filepath.Dir(name)
		resolved, err = filepath.EvalSymlinks(name)
	}
	if paths.Within(resolved, c.Top) {
		return fmt.Errorf("the policy's place, %q, is inside the checkout %q; set XDG_CONFIG_HOME to a folder outside it", name, c.Top)
	}
	return nil
}

// Find returns the policy of the checkout that a folder lies in, or "" if there is none.
func Find(folder string) (string, error) {
	c, found := checkout.Find(folder)
	name, err := pathOf(c)
	if !found || err != nil {
		return "", nil //nolint:nilerr // without a home there are no policies
	}
	if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return name, refuseInside(name, c)
}
