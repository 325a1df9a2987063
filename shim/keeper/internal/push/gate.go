// Package push serves pushes in place of receive-pack. It applies the rule table to every ref of a
// push, and only then sends the approved refs upstream.
package push

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/journal"
	"github.com/imgtool/imgtool/shim/keeper/internal/mirror"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/keeper/internal/verdict"
	"github.com/imgtool/imgtool/shim/policy"
)

const (
	// advertisementTTL is how long upstream's refs are relied on without asking again. Upstream
	// itself then moves a ref only from the value that was checked.
	advertisementTTL = 5 * time.Second
	// pushTimeout bounds one push.
	pushTimeout = 2 * time.Hour
)

// Gate takes the pushes to one repository.
type Gate struct {
	// Lifetime ends when the keeper stops. A push does not end with its client, so that the log
	// can say what became of it.
	Lifetime context.Context
	Policy   policy.Policy
	Upstream *remote.Remote
	Mirror   *mirror.Mirror
	Journal  *journal.Journal
	// Slots is a semaphore for the pushes that have git running.
	Slots chan struct{}

	latest atomic.Pointer[advertisement]
	// sent counts the pushes that have gone upstream.
	sent atomic.Uint64
	// pushed holds the value that this keeper last gave each ref.
	pushed sync.Map
}

// Pushed returns the value that this keeper last gave each ref.
func (g *Gate) Pushed() map[string]string {
	refs := map[string]string{}
	for name, value := range g.pushed.Range {
		refs[name.(string)] = value.(string)
	}
	return refs
}

func (g *Gate) advertisement(ctx context.Context) (*advertisement, error) {
	fetchedAt, sent := time.Now(), g.sent.Load()
	response, err := g.Upstream.Advertise(ctx, remote.ReceivePack, "")
	if err != nil {
		return nil, err
	}
	defer response.Close()
	a, err := readAdvertisement(bufio.NewReader(response))
	if err == nil {
		a.fetchedAt, a.sent = fetchedAt, sent
		g.latest.Store(a)
	}
	return a, err
}

// current returns upstream's refs, provided that the push starts from them.
func (g *Gate) current(ctx context.Context, refs []audit.Ref) (*advertisement, error) {
	if a := g.latest.Load(); a != nil && time.Since(a.fetchedAt) < advertisementTTL && a.sent == g.sent.Load() {
		if _, stale := a.stale(refs); !stale {
			return a, nil
		}
	}
	a, err := g.advertisement(ctx)
	if err != nil {
		return nil, err
	}
	if name, stale := a.stale(refs); stale {
		return nil, fmt.Errorf("%s has moved upstream; fetch first", name)
	}
	return a, nil
}

// push checks a push and sends it upstream. The error is for a push that did not go there.
func (g *Gate) push(r request, pack *bufio.Reader) (result, error) {
	if err := g.checkNames(r); err != nil {
		return result{}, err
	}
	ctx, cancel := context.WithTimeout(g.Lifetime, pushTimeout)
	defer cancel()
	select {
	case g.Slots <- struct{}{}:
		defer func() { <-g.Slots }()
	case <-ctx.Done():
		return result{}, ctx.Err()
	}
	quarantine, err := g.receive(ctx, r.refs, pack)
	if err != nil {
		return result{}, err
	}
	defer quarantine.Discard()
	// The client decides how long its pack takes, so upstream's refs are looked at again.
	a, err := g.current(ctx, r.refs)
	if err != nil {
		return result{}, err
	}
	objects, err := g.checkHistory(ctx, quarantine, a, r.refs)
	if err != nil {
		return result{}, err
	}
	if err := g.checkSymbolic(ctx, quarantine, a, r.refs); err != nil {
		return result{}, err
	}
	return g.send(ctx, quarantine, a, r.refs, objects)
}

// checkNames applies the rules that need only the refs' names and values, before the pack is read.
func (g *Gate) checkNames(r request) error {
	var updates []policy.Update
	for _, ref := range r.refs {
		// Git counts every change of a tag as forced.
		moved := strings.HasPrefix(ref.Name, "refs/tags/") && !isZero(ref.Old) && !isZero(ref.New) && ref.Old != ref.New
		updates = append(updates, policy.Update{Ref: ref.Name, Delete: isZero(ref.New), Forced: moved})
	}
	if err := verdict.Check(g.Policy, updates); err != nil {
		return err
	}
	if r.unsupported != "" {
		return verdict.Undecided(g.Policy, r.unsupported, "push without them")
	}
	return nil
}

func (g *Gate) receive(ctx context.Context, refs []audit.Ref, pack *bufio.Reader) (*mirror.Quarantine, error) {
	a, err := g.current(ctx, refs)
	if err != nil {
		return nil, err
	}
	quarantine, err := g.Mirror.Quarantine(ctx, a.format)
	if err != nil {
		return nil, err
	}
	// A client with no new object may send no pack.
	if _, err = pack.Peek(1); errors.Is(err, io.EOF) {
		return quarantine, nil
	}
	if err == nil {
		err = quarantine.Receive(ctx, pack)
	}
	if err != nil {
		quarantine.Discard()
		return nil, fmt.Errorf("receiving the pack: %w", err)
	}
	return quarantine, nil
}

// checkHistory applies the rules that need the push's objects, and returns those to send. The
// protocol has no flag for a forced update, so that too is found in the history.
func (g *Gate) checkHistory(ctx context.Context, q *mirror.Quarantine, a *advertisement, refs []audit.Ref) ([]string, error) {
	var olds, tips []string
	for _, ref := range refs {
		if tips = append(tips, ref.New); !isZero(ref.Old) {
			olds = append(olds, ref.Old)
		}
	}
	q.SetUpstream(a.refs, olds)
	for _, ref := range refs {
		if isZero(ref.Old) {
			continue
		}
		forward, err := q.FastForwards(ctx, ref.Old, ref.New)
		if err != nil {
			return nil, fmt.Errorf("reading the history of %s: %w", ref.Name, err)
		}
		if err := verdict.Check(g.Policy, []policy.Update{{Ref: ref.Name, Forced: !forward}}); err != nil {
			return nil, err
		}
	}
	if len(g.Policy.Git.ProtectedPaths) > 0 {
		err := q.CheckChanges(ctx, tips, func(path string) error { return verdict.Path(g.Policy, path) })
		if err != nil {
			return nil, err
		}
	}
	return q.Outgoing(ctx, tips, verdict.Name)
}
