package mirror

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxObjects bounds the memory that the list of a push's objects takes.
const maxObjects = 10_000_000

// Quarantine holds the objects of one push. It is a folder of objects alone, with no refs, hooks or
// configuration, and has the mirror's objects as an alternate.
type Quarantine struct {
	mirror *Mirror
	dir    string
	// received holds the type of each object in the client's pack.
	received map[string]string
	// requests and answers are the two ends of git cat-file.
	requests io.WriteCloser
	answers  *bufio.Reader
	catFile  io.Closer
	nodes    map[string]*node

	refs map[string]string
	// published holds the tips of upstream's branches and tags, in the order in which to search them.
	published [][]string
	// old holds the objects that those tips are known to reach.
	old map[string]bool
}

// Quarantine returns an empty quarantine for an upstream with this object format.
func (m *Mirror) Quarantine(ctx context.Context, format string) (*Quarantine, error) {
	if err := m.prepare(ctx, format); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(m.dir, "incoming-")
	if err != nil {
		return nil, err
	}
	q := &Quarantine{mirror: m, dir: dir, received: map[string]string{}, nodes: map[string]*node{}}
	if err := q.startCatFile(ctx); err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}
	return q, nil
}

// Discard removes the quarantine.
func (q *Quarantine) Discard() {
	_ = q.requests.Close()
	_ = q.catFile.Close()
	_ = os.RemoveAll(q.dir)
}

func (q *Quarantine) git(ctx context.Context, args ...string) *process {
	p := q.mirror.git(ctx, args...)
	// The path is relative to the command's folder, since a colon in it would start a second one.
	p.Env = append(p.Env, "GIT_OBJECT_DIRECTORY="+q.dir, "GIT_ALTERNATE_OBJECT_DIRECTORIES=objects")
	return p
}

// Receive reads a pack.
func (q *Quarantine) Receive(ctx context.Context, pack io.Reader) error {
	if err := os.Mkdir(filepath.Join(q.dir, "pack"), 0o700); err != nil {
		return err
	}
	err := q.git(ctx, "index-pack", "--stdin", "--fix-thin").feed(func(stdin io.Writer) error {
		_, err := io.Copy(stdin, pack)
		return err
	})
	if err != nil {
		return err
	}
	p := q.mirror.git(ctx, "cat-file", "--batch-all-objects", "--unordered", "--buffer",
		"--batch-check=%(objectname) %(objecttype)")
	p.Env = append(p.Env, "GIT_OBJECT_DIRECTORY="+q.dir)
	list, err := p.output()
	if err != nil {
		return err
	}
	for lines := bufio.NewScanner(list); lines.Scan(); {
		id, kind, _ := strings.Cut(lines.Text(), " ")
		if q.received[id] = kind; len(q.received) > maxObjects {
			_ = list.Close()
			return fmt.Errorf("a push is limited to %d objects", maxObjects)
		}
	}
	return list.Close()
}

// Keep moves the objects of a push that upstream has accepted into the mirror, since the next push
// is likely to build on them. If that fails, the next push fetches what it needs.
func (q *Quarantine) Keep(ctx context.Context) {
	from, to := filepath.Join(q.dir, "pack"), filepath.Join(q.mirror.dir, "objects", "pack")
	files, _ := os.ReadDir(from)
	// Git finds a pack by its index, which sorts first and must move last.
	for _, file := range slices.Backward(files) {
		if os.Rename(filepath.Join(from, file.Name()), filepath.Join(to, file.Name())) != nil {
			return
		}
	}
	q.mirror.countPack(ctx)
}
