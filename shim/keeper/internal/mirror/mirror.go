// Package mirror does a push's work on objects. It receives a pack into a quarantine, answers
// questions about the history in it, and packs what approved refs reach. Most pushes hold all that
// those questions need. For the rest it fetches the missing part, and no more, from upstream.
package mirror

import (
	"context"
	"os"
	"sync"
	"sync/atomic"

	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
)

// repackEvery is the number of packs after which the mirror merges its small ones.
const repackEvery = 50

// Mirror caches objects of one upstream, from the first push on. It has no refs, and an object in
// it says nothing about what upstream has, nor that the objects which it names are there too.
type Mirror struct {
	program, parent string
	upstream        *remote.Remote
	packs           atomic.Int64
	capabilities    atomic.Pointer[[]string]

	// mu guards the making of the repository.
	mu          sync.Mutex
	dir, format string
}

// New returns a mirror that will live in a private folder below parent and run this git.
func New(program, parent string, upstream *remote.Remote) *Mirror {
	return &Mirror{program: program, parent: parent, upstream: upstream}
}

// Close removes the mirror. No push may be under way.
func (m *Mirror) Close() error { return os.RemoveAll(m.dir) }

// prepare makes the mirror, if this is the first push.
func (m *Mirror) prepare(ctx context.Context, format string) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir != "" {
		return nil
	}
	if m.dir, err = os.MkdirTemp(m.parent, "deny-gate-mirror-"); err != nil {
		return err
	}
	m.format = format
	err = m.git(ctx, "init", "--quiet", "--bare", "--template=", "--object-format="+format).run()
	if err != nil {
		_ = m.Close()
		m.dir = ""
	}
	return err
}

// countPack counts a new pack, and merges packs now and then. That only keeps git fast, so a
// failure is ignored.
func (m *Mirror) countPack(ctx context.Context) {
	if m.packs.Add(1)%repackEvery == 0 {
		_ = m.git(ctx, "repack", "-d", "-q", "-n", "--geometric=2").run()
	}
}
