// Package worktrees keeps a shared repository's linked worktrees working on both sides of the
// container. Git links a worktree's .git file and its record, GITDIR/worktrees/NAME, by absolute
// paths, and prunes a record whose worktree it can't see.
//
// An agent can write all these files, so this package runs no git, and writes only below the mounts.
package worktrees

import (
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/images/agentrun/internal/hold"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/checkout"
	"github.com/imgtool/imgtool/internal/paths"
)

// lockReason is what git tells whoever tries to remove a worktree that imgtool has locked.
const lockReason = "imgtool run keeps its container from pruning or removing this worktree\n"

// Repository is a git folder that a container can write.
type Repository struct {
	// Overlays are the files that the container must see in place of this machine's, by their paths
	// there. They give the links of each worktree that it can see.
	Overlays map[string]string

	gitDir string
	root   *os.Root
	mounts []engine.Mount
	inUse  hold.Hold
	// earlier are the records that were there at the start.
	earlier []string
	// seen has those of them whose worktrees the container sees.
	seen map[string]bool

	stop, stopped chan struct{}
}

// Share locks the worktrees that the container can't see, while any run lasts. That includes those that are
// made meanwhile.
func Share(gitDir string, mounts []engine.Mount) (*Repository, error) {
	root, err := os.OpenRoot(gitDir)
	if err != nil {
		return nil, err
	}
	r := &Repository{
		Overlays: map[string]string{}, gitDir: gitDir, root: root, mounts: mounts,
		seen: map[string]bool{}, stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	r.inUse, _ = hold.Take(root, ".") // without it, this run is never the last
	r.earlier = r.records()
	for _, record := range r.earlier {
		dotGit, recordInside := r.worktreeOf(record), r.inside(filepath.Join(gitDir, record))
		if dotGitInside := r.inside(dotGit); dotGitInside != "" && recordInside != "" {
			r.seen[record] = true
			if dotGitInside != dotGit || recordInside != filepath.Join(gitDir, record) {
				// git worktree remove would stop at an overlay, with half of the files deleted.
				r.lock(record)
				r.Overlays[dotGitInside], r.Overlays[recordInside+"/gitdir"] = "gitdir: "+recordInside+"\n", dotGitInside+"\n"
			}
		}
	}
	r.lockUnseen()
	go func() {
		defer close(r.stopped)
		for tick := time.Tick(200 * time.Millisecond); ; r.lockUnseen() {
			select {
			case <-tick:
			case <-r.stop:
				return
			}
		}
	}()
	return r, nil
}

// Close points the worktrees that were made in the container at this machine's paths. It returns those
// that were made outside the mounts, and so are gone. The last run to end unlocks the others.
func (r *Repository) Close() (gone []string) {
	close(r.stop)
	<-r.stopped
	defer r.root.Close()
	defer r.inUse.Close()
	isLast := r.inUse.IsLast()
	for _, record := range r.records() {
		if isLast {
			r.unlock(record)
		}
		dotGit := checkout.Target(filepath.Join(r.gitDir, record, "gitdir"))
		if r.seen[record] || r.worktreeOf(record) != "" || r.translate(record, dotGit, isLast) {
			continue
		}
		if isLast && !slices.Contains(r.earlier, record) {
			gone = append(gone, path.Dir(dotGit))
		}
	}
	return gone
}

func (r *Repository) records() []string {
	const most = 1000
	// With O_DIRECTORY, a pipe of that name can't hang the open.
	folder, err := r.root.OpenFile("worktrees", os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(most)
	for i, name := range names {
		names[i] = "worktrees/" + name
	}
	return names
}

// worktreeOf returns the .git file of a record's worktree, or "" unless that works on this machine.
func (r *Repository) worktreeOf(record string) string {
	record = filepath.Join(r.gitDir, record)
	dotGit := checkout.Target(filepath.Join(record, "gitdir"))
	folder, err := filepath.EvalSymlinks(filepath.Dir(dotGit))
	if err != nil || checkout.RecordOf(dotGit) != record {
		return ""
	}
	return filepath.Join(folder, filepath.Base(dotGit))
}

func (r *Repository) lockUnseen() {
	for _, record := range r.records() {
		if _, err := r.root.Lstat(record + "/locked"); err != nil && !r.seen[record] && r.worktreeOf(record) != "" {
			r.lock(record)
		}
	}
}

func (r *Repository) lock(record string) {
	name := record + "/locked"
	if file, err := r.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err == nil {
		_, _ = file.WriteString(lockReason)
		_, _ = file.Close(), hold.Adopt(r.root, name)
	}
}

// unlock removes a lock of imgtool's, and leaves the user's.
func (r *Repository) unlock(record string) {
	file, err := r.root.OpenFile(record+"/locked", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() != int64(len(lockReason)) {
		return
	}
	if reason, _ := io.ReadAll(file); string(reason) == lockReason {
		_ = r.root.Remove(record + "/locked")
	}
}

// translate rewrites the links of a worktree at a path of the container, and reports whether it lies
// in a mount. While another run may be using it, it is locked, and its .git file gets a path that
// suits both sides.
func (r *Repository) translate(record, dotGitInside string, isLast bool) bool {
	mount := nearest(r.mounts, dotGitInside, func(m engine.Mount) string { return m.Target })
	name := strings.TrimPrefix(dotGitInside, mount.Target+"/")
	dotGit, target := filepath.Join(mount.Source, name), filepath.Join(r.gitDir, record)
	if mount.Source == "" || mount.ReadOnly || checkout.Target(dotGit) != r.inside(target) {
		return mount.Source != ""
	}
	if !isLast {
		r.lock(record)
		target, _ = filepath.Rel(filepath.Dir(dotGit), target) // both are absolute
	}
	if root, err := os.OpenRoot(mount.Source); err == nil {
		defer root.Close()
		if rewrite(root, name, "gitdir: "+target) == nil {
			_ = rewrite(r.root, record+"/gitdir", dotGit)
		}
	}
	return true
}

func rewrite(root *os.Root, name, line string) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_TRUNC|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line + "\n")
	return errors.Join(err, file.Close())
}

// inside returns where the container sees a path of this machine, or "".
func (r *Repository) inside(name string) string {
	mount := nearest(r.mounts, name, func(m engine.Mount) string { return m.Source })
	if mount.Source == "" {
		return ""
	}
	return mount.Target + strings.TrimPrefix(name, mount.Source)
}

// nearest returns the mount whose side holds the path most closely, or the zero Mount.
func nearest(mounts []engine.Mount, name string, side func(engine.Mount) string) (found engine.Mount) {
	for _, mount := range mounts {
		if name != "" && paths.Within(name, side(mount)) && len(side(mount)) > len(side(found)) {
			found = mount
		}
	}
	return found
}
