// Package mirror does a push's work on objects, all of it with real git: it keeps a private copy of
// an upstream, receives a pack into a quarantine beside it, and sends on what approved refs reach.
package mirror

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/fetch"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
)

// repackEvery is the number of packs after which the mirror merges its small ones.
const repackEvery = 50

// Mirror is a bare copy of one upstream. It is made at the first push.
type Mirror struct {
	program, parent string
	upstream        *remote.Remote

	// mu guards the repository's refs, and the fields below.
	mu  sync.Mutex
	dir string
	// tips are objects that need no fetch.
	tips map[string]bool
	// unwritten are refs that pushes have moved. Writing them waits until git needs them.
	unwritten map[string]string
	packs     int
}

// New returns a mirror that will live in a private folder below parent and run this git.
func New(program, parent string, upstream *remote.Remote) *Mirror {
	return &Mirror{program: program, parent: parent, upstream: upstream, unwritten: map[string]string{}}
}

// Close removes the mirror. No push may be under way.
func (m *Mirror) Close() error { return os.RemoveAll(m.dir) }

// prepare makes the mirror, if this is the first push.
func (m *Mirror) prepare(ctx context.Context, format string, refs map[string]string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir != "" {
		return nil
	}
	if err := m.create(ctx, format); err != nil {
		return err
	}
	return m.sync(ctx, refs)
}

// sync gets the history of upstream's refs. The caller holds mu.
func (m *Mirror) sync(ctx context.Context, refs map[string]string) error {
	// Whole namespaces are fetched, since a pattern doesn't fail over a ref that has just gone. The
	// rest of refs/ stays out: forges keep every pull request there.
	specs := map[string]bool{}
	for name, id := range refs {
		if !m.tips[id] {
			pattern := strings.TrimPrefix(name, "refs/")
			if namespace, _, nested := strings.Cut(pattern, "/"); nested {
				pattern = namespace + "/"
			}
			specs["+refs/"+pattern+"*:"+mirrorRef(pattern)+"*"] = true
		}
	}
	if len(specs) == 0 {
		return nil
	}
	m.writeRefs(ctx)
	if err := m.fetch(ctx, slices.Sorted(maps.Keys(specs))); err != nil {
		return fmt.Errorf("copying upstream's history to check the push: %w", err)
	}
	m.tips = map[string]bool{}
	for _, id := range refs {
		m.tips[id] = true
	}
	m.countPack(ctx)
	return nil
}

// mirrorRef returns the mirror's name for an upstream ref. It lies in a namespace to which git
// gives no special meaning, unlike refs/replace.
func mirrorRef(name string) string { return "refs/upstream/" + strings.TrimPrefix(name, "refs/") }

func (m *Mirror) create(ctx context.Context, format string) (err error) {
	if m.dir, err = os.MkdirTemp(m.parent, "deny-gate-mirror-"); err != nil {
		return err
	}
	if err = m.git(ctx, nil, "init", "--quiet", "--bare", "--template=", "--object-format="+format).run(); err != nil {
		_ = m.Close()
		m.dir = ""
	}
	m.tips = map[string]bool{}
	return err
}

// fetch runs git fetch from upstream, through a loopback port that exists for this one command. Git
// thus needs neither the credential nor its own connection to upstream.
func (m *Mirror) fetch(ctx context.Context, specs []string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	ticket := rand.Text()
	server := http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Ticket")), []byte(ticket)) != 1 {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		// git shows the error.
		_ = fetch.Serve(w, r, m.upstream)
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	p := m.git(ctx, [][2]string{{"http.extraHeader", "Ticket: " + ticket}}, "fetch", "--quiet", "--prune", "--no-tags",
		"--update-shallow", "--no-write-fetch-head", "--stdin", "http://"+listener.Addr().String()+"/upstream")
	p.Stdin = strings.NewReader(strings.Join(specs, "\n") + "\n")
	return p.run()
}

// writeRefs writes the refs that pushes have moved. That only spares the next fetch from getting
// pushed objects again, so a failure is ignored.
func (m *Mirror) writeRefs(ctx context.Context) {
	if len(m.unwritten) == 0 {
		return
	}
	var script strings.Builder
	for name, id := range m.unwritten {
		fmt.Fprintf(&script, "update %s %s\n", mirrorRef(name), id)
	}
	clear(m.unwritten)
	p := m.git(ctx, nil, "update-ref", "--stdin")
	p.Stdin = strings.NewReader(script.String())
	_ = p.run()
}

// countPack counts a new pack, and merges packs now and then. That only keeps git fast, so a
// failure is ignored.
func (m *Mirror) countPack(ctx context.Context) {
	m.packs++
	if m.packs%repackEvery == 0 {
		_ = m.git(ctx, nil, "repack", "-d", "-q", "-n", "--geometric=2").run()
	}
}
