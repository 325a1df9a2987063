// Package clone gives an agent a clone of the operator's checkout. The clone is a folder of this
// machine, but only the container's git ever opens it: its settings and hooks are the agent's.
package clone

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/imgtool/imgtool/internal/checkout"
	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/internal/userdirs"
)

// recordName is the file beside the work that says whose clone it is. No agent can reach it.
const recordName = "clone.json"

type record struct {
	Version  int    `json:"version"`
	Checkout string `json:"checkout"`
}

// Clone is a clone that exists, or is about to.
type Clone struct {
	checkout.Checkout
	// Folder holds the record and Work, which is the agent's workspace.
	Folder, Work string
	// Below is the folder that the user named, relative to the checkout's top.
	Below string
	// IsKept is set for the clone of an earlier run.
	IsKept bool

	repositories []repository
	lock         *flock.Flock
}

// Open plans a clone of the checkout that a folder lies in. Given a kept clone, it opens that.
func Open(folder string) (*Clone, error) {
	clones, err := userdirs.State("clones")
	if err != nil {
		return nil, err
	}
	named, err := filepath.Abs(folder)
	if err == nil {
		named, err = filepath.EvalSymlinks(named)
	}
	if err != nil {
		return nil, err
	}
	c := &Clone{Below: "."}
	if resolved, err := filepath.EvalSymlinks(clones); err == nil && paths.Below(named, resolved) {
		name, _, _ := strings.Cut(strings.TrimPrefix(named, resolved+"/"), "/")
		c.Folder, c.IsKept = filepath.Join(resolved, name), true
		if named, err = checkoutOf(c.Folder); err != nil {
			return nil, err
		}
	}
	var found bool
	c.Checkout, found = checkout.Find(named)
	_, noRecord := os.Lstat(filepath.Join(c.Top, "../..", recordName))
	state, _ := filepath.EvalSymlinks(filepath.Dir(clones))
	switch info, _ := os.Stat(named); {
	case c.IsKept && c.Top != named:
		return nil, fmt.Errorf("the kept clone's checkout, %q, is gone; put a clone or a worktree of that repository there", named)
	case !found:
		return nil, fmt.Errorf("%q is not in a git checkout; to share a plain folder, use --workspace", named)
	case info == nil || !info.IsDir():
		return nil, fmt.Errorf("%q is not a folder", named)
	case noRecord == nil && filepath.Base(filepath.Dir(c.Top)) == "work" || state != "" && paths.Below(c.Top, state):
		return nil, fmt.Errorf("%q is an agent's clone, which this machine's git must not open; a kept clone works only in %q", c.Top, clones)
	}
	c.Below, _ = filepath.Rel(c.Top, named) // both are absolute
	if !c.IsKept {
		c.Folder = filepath.Join(clones, filepath.Base(c.Top)+"-"+strings.ToLower(rand.Text()[:8]))
	}
	c.Work = filepath.Join(c.Folder, "work", filepath.Base(c.Top))
	return c, nil
}

func checkoutOf(folder string) (string, error) {
	var r record
	text, err := os.ReadFile(filepath.Join(folder, recordName))
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err == nil && r.Version != 1 {
		err = fmt.Errorf("its record has version %d; upgrade imgtool", r.Version)
	}
	if err != nil {
		return "", fmt.Errorf("opening the kept clone %q: %w", folder, err)
	}
	return r.Checkout, nil
}

// Claim makes the clone's folder unless it is kept, and keeps other runs out until Release. Root
// gives the folder to the container's user.
func (c *Clone) Claim(uid, gid int) error {
	if !c.IsKept {
		text, _ := json.Marshal(record{1, c.Top}) // a number and a string always marshal
		err := errors.Join(os.MkdirAll(c.Work, 0o700), os.WriteFile(filepath.Join(c.Folder, recordName), text, 0o600))
		if err == nil && os.Geteuid() == 0 {
			err = os.Chown(c.Work, uid, gid)
		}
		if err != nil {
			return fmt.Errorf("making the clone's folder: %w; set XDG_STATE_HOME to a writable folder", err)
		}
	}
	c.lock = lockOf(c.Folder)
	if locked, err := c.lock.TryLock(); !locked {
		return errors.Join(fmt.Errorf("another run is using the clone %q", c.Folder), err)
	}
	return nil
}

func lockOf(folder string) *flock.Flock {
	return flock.New(filepath.Join(folder, recordName), flock.SetFlag(os.O_RDONLY))
}

// Release lets other runs open the clone.
func (c *Clone) Release() { _ = c.lock.Close() }

// Others returns the checkout's other clones that no run is using.
func (c *Clone) Others() (folders []string) {
	entries, _ := os.ReadDir(filepath.Dir(c.Folder))
	for _, entry := range entries {
		folder := filepath.Join(filepath.Dir(c.Folder), entry.Name())
		if top, _ := checkoutOf(folder); top != c.Top || folder == c.Folder {
			continue
		}
		lock := lockOf(folder)
		if idle, _ := lock.TryRLock(); idle {
			folders = append(folders, folder)
		}
		_ = lock.Close()
	}
	return folders
}

// Remove deletes the clone.
func (c *Clone) Remove() error { return userdirs.RemoveAll(c.Folder) }
