package mirror

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Quarantine holds the objects of one push. It is a folder of objects alone, with no refs, hooks or
// configuration, and has the mirror's objects as an alternate.
type Quarantine struct {
	mirror *Mirror
	dir    string
}

// Quarantine returns an empty quarantine for an upstream with this object format and these refs.
func (m *Mirror) Quarantine(ctx context.Context, format string, refs map[string]string) (*Quarantine, error) {
	if err := m.prepare(ctx, format, refs); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(m.dir, "incoming-")
	if err != nil {
		return nil, err
	}
	return &Quarantine{m, dir}, nil
}

// Discard removes the quarantine.
func (q *Quarantine) Discard() { _ = os.RemoveAll(q.dir) }

func (q *Quarantine) git(ctx context.Context, args ...string) *process {
	p := q.mirror.git(ctx, nil, args...)
	// The path is relative to the command's folder, since a colon in it would start a second one.
	p.Env = append(p.Env, "GIT_OBJECT_DIRECTORY="+q.dir, "GIT_ALTERNATE_OBJECT_DIRECTORIES=objects")
	return p
}

// Receive reads a pack.
func (q *Quarantine) Receive(ctx context.Context, pack io.Reader) error {
	if err := os.Mkdir(filepath.Join(q.dir, "pack"), 0o700); err != nil {
		return err
	}
	p := q.git(ctx, "index-pack", "--stdin", "--fix-thin")
	stdin, err := p.StdinPipe()
	if err != nil {
		return err
	}
	if err := p.Start(); err != nil {
		return err
	}
	_, copyErr := io.Copy(stdin, pack)
	_ = stdin.Close()
	err = p.Wait()
	if copyErr == nil || errors.Is(copyErr, syscall.EPIPE) {
		return p.withStderr(err)
	}
	return copyErr
}

// Complete fetches the objects that a client has left out of its pack because upstream has them.
// Most pushes build on nothing that others have pushed in the meantime, and need no fetch.
func (q *Quarantine) Complete(ctx context.Context, upstream map[string]string, needed []string) error {
	m := q.mirror
	var known []string
	m.mu.Lock()
	for _, id := range upstream {
		if m.tips[id] {
			known = append(known, "^"+id)
		}
	}
	m.mu.Unlock()
	if len(known) == len(upstream) {
		return nil
	}
	p := q.git(ctx, "rev-list", "--objects", "--quiet", "--stdin")
	p.Stdin = strings.NewReader(strings.Join(slices.Concat(needed, known), "\n") + "\n")
	if p.Run() == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sync(ctx, upstream)
}

// FastForwards reports whether the commit from is in the history of the commit to.
func (q *Quarantine) FastForwards(ctx context.Context, from, to string) (bool, error) {
	p := q.git(ctx, "merge-base", "--is-ancestor", from, to)
	err := p.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		// An object that is not a commit has no history, so nothing fast-forwards from it or to it.
		if exit.ExitCode() == 1 ||
			q.git(ctx, "cat-file", "-e", from).Run() == nil && q.git(ctx, "cat-file", "-e", to).Run() == nil {
			return false, nil
		}
	}
	return err == nil, p.withStderr(err)
}

// Keep moves the objects of a push that upstream has accepted into the mirror, so that the next
// push needs no fetch. If that fails, the next push fetches.
func (q *Quarantine) Keep(ctx context.Context, refs map[string]string) {
	m := q.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	files, _ := os.ReadDir(filepath.Join(q.dir, "pack"))
	// Git finds a pack by its index, which sorts first and must move last.
	for _, file := range slices.Backward(files) {
		if os.Rename(filepath.Join(q.dir, "pack", file.Name()), filepath.Join(m.dir, "objects", "pack", file.Name())) != nil {
			return
		}
	}
	for name, id := range refs {
		m.tips[id], m.unwritten[name] = true, id
	}
	m.countPack(ctx)
}
