package keeper

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// greet runs the handshake that opens a connection, and reports whether more follows.
func (k *Keeper) greet(c *client) bool {
	_ = c.SetDeadline(time.Now().Add(k.greetingTimeout))
	var greeting wire.Greeting
	if err := wire.Read(c, wire.MaxGreeting, &greeting); err != nil {
		if errors.Is(err, wire.ErrNoFrame) {
			refuseHTTP(c, http.StatusBadRequest, "the keeper is reached through the entrypoint's relay, which HTTP_PROXY names")
		}
		return false
	}
	var reply wire.Reply
	version := greeting.Version
	switch {
	case !wire.Released(version):
		version = wire.Version
		reply = wire.Reply{Error: wire.BadVersion, Detail: "the keeper is of another version"}
	case subtle.ConstantTimeCompare([]byte(greeting.Token), []byte(k.token)) != 1:
		// This is not logged, or a client without the token could fill the audit log.
		reply = wire.Reply{Error: wire.BadToken, Detail: "the keeper refuses the token"}
	case greeting.Purpose == wire.Relay:
		c.realURLs = slices.Contains(greeting.Features, features.RealURLs)
		return k.admitRelay(c)
	case greeting.Purpose == wire.Accept:
		c.serve = k.handOver
		return k.admitRelay(c)
	case greeting.Purpose == wire.Watch && k.isNamed:
		c.serve = k.serveWatch
		return k.admitRelay(c)
	case greeting.Purpose == wire.Canary && k.canary == 0:
		reply = wire.Reply{Error: wire.BadRequest, Detail: "it was started without --canary"}
	case greeting.Purpose == wire.Canary:
		reply = wire.Reply{Port: k.canary}
	case greeting.Purpose == wire.Hello:
		k.whileRunning(func() { reply = k.hello(greeting.Features) })
	case greeting.Purpose == wire.Denial:
		k.whileRunning(func() { reply = k.denial(c) })
	default:
		reply = wire.Reply{Error: wire.BadRequest, Detail: "the keeper knows no such request"}
	}
	if greeting.Purpose == wire.Relay {
		refuseRelay(c, http.StatusForbidden, reply.Detail)
	} else if k.lifetime.Err() == nil {
		reply.Version = version
		_ = wire.Write(c, reply)
	}
	return false
}

// admitRelay takes a connection slot for a relayed client, if one is free.
func (k *Keeper) admitRelay(c *client) bool {
	select {
	case k.connectionSlots <- struct{}{}:
		c.releaseSlot = func() { <-k.connectionSlots }
		return c.SetDeadline(time.Time{}) == nil
	default:
		refuseRelay(c, http.StatusServiceUnavailable, fmt.Sprintf("the keeper serves %d connections at a time", k.maxConnections))
		return false
	}
}

// refuseRelay waits for the request to start, since a client may discard an answer that comes first.
func refuseRelay(c *client, status int, reason string) {
	_, _ = c.Read(make([]byte, 1))
	refuseHTTP(c, status, reason)
}

// refuseHTTP sends a refusal to a client that speaks HTTP.
func refuseHTTP(c *client, status int, reason string) {
	fmt.Fprintf(c, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\ndeny-gate: %s\n", status, http.StatusText(status), reason)
	// Closing with the request unread would reset the connection and lose the answer.
	_ = c.CloseWrite()
	_, _ = io.CopyN(io.Discard, c, maxHeader)
}

// hello admits a launch whose gate can enforce the policy, and tells it how to reach the keeper.
func (k *Keeper) hello(offered features.Set) wire.Reply {
	agreed := wire.Agree(offered)
	if err := agreed.Require(k.needed); err != nil {
		detail := err.Error() + "; " + features.Remedy
		k.journal.Note(audit.Record{Kind: audit.Launch, Outcome: audit.Refused, Detail: detail})
		return wire.Reply{Error: wire.BadGate, Detail: detail}
	}
	err := k.journal.Check()
	if err == nil && !k.launchRecorded.Swap(false) {
		err = k.journal.Record(audit.Record{Kind: audit.Launch, Outcome: audit.Allowed, Inside: true})
	}
	if err != nil {
		return wire.Reply{Error: wire.BadAudit, Detail: err.Error()}
	}
	k.admitted()
	k.watched.Store(k.isNamed && slices.Contains(agreed, features.Watch))
	k.cannotWatch.Store(!slices.Contains(agreed, features.Watch))
	a := k.access.Load()
	if !slices.Contains(agreed, features.RealURLs) {
		return wire.Reply{Features: agreed, Routes: k.routes.rewrites(), Local: unclaimedLoopback(a.allowed)}
	}
	reachable, network := a.reachable(), wire.NetworkNamespace()
	if k.canary != 0 {
		network = "" // the agent has a pod of its own, and on another node its namespace may have this one's name
	}
	return wire.Reply{
		Features: agreed, Local: unclaimedLoopback(reachable), Authority: a.certificates.pem,
		Reachable: reachable, Placeholders: a.placeholders, Network: network,
		Publishes: k.publishes.Load(), Attach: k.attaches, Changes: k.watched.Load(),
	}
}

// unclaimedLoopback returns the loopback hosts of which no entry lists a port.
func unclaimedLoopback(entries []string) []string {
	return slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1"}, func(host string) bool {
		addr, _ := netip.ParseAddr(host)
		return slices.ContainsFunc(entries, func(entry string) bool {
			rule, _ := egress.Parse(entry)
			return rule.Name == host || rule.Prefix.Addr().IsLoopback() && rule.Prefix.Contains(addr)
		})
	})
}

func (k *Keeper) denial(c *client) wire.Reply {
	k.reportSlots <- struct{}{}
	defer func() { <-k.reportSlots }()
	var record toolgap.Record
	if err := wire.Read(c, wire.MaxFrame, &record); err != nil || record.Kind != toolgap.KindGitDeny {
		return wire.Reply{Error: wire.BadRequest, Detail: "that is no git denial of at most 1 MiB"}
	}
	err := k.journal.Record(audit.Record{
		Kind: audit.Denial, Outcome: audit.Refused, Inside: true, Argv: toolgap.Redact(record.Argv), Cwd: record.Cwd, Rule: record.Rule,
	})
	if err != nil {
		return wire.Reply{Error: wire.BadAudit, Detail: err.Error()}
	}
	return wire.Reply{}
}
