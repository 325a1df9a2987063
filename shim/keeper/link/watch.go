package link

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// watch follows what a named run may reach, until Close.
func (r *Relay) watch() {
	for ; r.lifetime.Err() == nil; time.Sleep(time.Second) {
		keeper, err := r.session.keeper.dial(r.lifetime, wire.Watch, r.session.reply.Features)
		if err != nil {
			continue
		}
		stop := context.AfterFunc(r.lifetime, func() { _ = keeper.Close() })
		for err == nil {
			var change wire.Reply
			if err = wire.Read(keeper, wire.MaxFrame, &change); err == nil && change.Error == "" {
				r.follow(change)
				err = wire.Write(keeper, struct{}{})
			}
		}
		stop()
		_ = keeper.Close()
	}
}

func (r *Relay) follow(change wire.Reply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := &r.session.reply
	if r.lifetime.Err() != nil {
		return
	}
	if r.names != nil && !slices.Equal(change.Reachable, old.Reachable) {
		r.names.rules = parseRules(change.Reachable)
		clear(r.names.reported)
		if err := r.listenOnLoopback(r.names.rules); err != nil {
			fmt.Fprintf(os.Stderr, "deny-gate: an allowed port of the host can be reached only through HTTPS_PROXY (%v)\n", err)
		}
	}
	if added := strings.TrimPrefix(change.Authority, old.Authority); added != "" {
		if err := r.trust.add(added); err != nil {
			fmt.Fprintln(os.Stderr, "deny-gate: writing the keeper's new certificate:", err)
		}
	}
	old.Reachable, old.Authority, old.Placeholders = change.Reachable, change.Authority, change.Placeholders
}
