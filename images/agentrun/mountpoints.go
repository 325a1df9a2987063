package agentrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/images/agentrun/internal/hold"
)

// madeMark is the modification time, in 1972, by which any run knows a mount point that imgtool has
// made. The seconds past it count the folders that were made above the mount point.
const madeMark = 86_000_000

// makeMountPoints creates the missing mount points that lie inside other mounts. An engine would make
// them too, as root, and leave them on this machine. The run's end removes those that are still empty and
// that no other run uses, since removing one takes its mount from every container.
func (s *session) makeMountPoints(context.Context) error {
	for _, mount := range s.shared {
		outer := parentMount(s.shared, mount.Target)
		if outer.Source == "" {
			continue
		}
		// A folder that protect has mounted on itself is a part of the mount around it.
		for next := outer; next.Source != ""; next = parentMount(s.shared, next.Target) {
			if next.Source+strings.TrimPrefix(outer.Target, next.Target) == outer.Source {
				outer = next
			}
		}
		// Through a Root, no link that the agent makes can lead the clean-up elsewhere.
		root, err := os.OpenRoot(outer.Source)
		if err != nil {
			return err
		}
		s.undo.add(func() { _ = root.Close() })
		name := strings.TrimPrefix(mount.Target, outer.Target+"/")
		for range 3 { // another run may remove it before it is held
			if err := makeMountPoint(root, name, mount.Source); err != nil {
				return fmt.Errorf("making the place for the mount at %q in %q: %w", mount.Target, outer.Source, err)
			}
			if held, err := hold.Take(root, name); err == nil {
				s.undo.add(func() { removeMountPoint(root, name, held) })
				break
			}
		}
	}
	return nil
}

func makeMountPoint(root *os.Root, name, source string) error {
	var missing []string
	for part := name; part != "."; part = filepath.Dir(part) {
		if _, err := root.Lstat(part); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, part)
		}
	}
	info, err := os.Stat(source)
	if err != nil || len(missing) == 0 {
		return err
	}
	for _, part := range slices.Backward(missing) {
		if part != name || info.IsDir() {
			err = root.MkdirAll(part, 0o755)
		} else {
			err = root.WriteFile(part, nil, 0o644)
		}
		if err := cmp.Or(err, hold.Adopt(root, part)); err != nil {
			return err
		}
	}
	return root.Chtimes(name, time.Time{}, time.Unix(madeMark+int64(len(missing)-1), 0))
}

func removeMountPoint(root *os.Root, name string, held hold.Hold) {
	defer held.Close()
	info, err := root.Lstat(name)
	if err != nil || !info.IsDir() && info.Size() > 0 {
		return
	}
	above := info.ModTime().Unix() - madeMark
	if above < 0 || above > int64(strings.Count(name, "/")) || !held.IsLast() {
		return
	}
	// Remove fails for a folder that now holds the agent's work.
	for ; above >= 0 && root.Remove(name) == nil; above-- {
		name = filepath.Dir(name)
	}
}

// cleanUp holds steps that run in reverse order.
type cleanUp []func()

func (c *cleanUp) add(step func()) { *c = append(*c, step) }

func (c *cleanUp) run() {
	for _, step := range slices.Backward(*c) {
		step()
	}
	*c = nil
}
