package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// maxNames bounds the listeners that the names below a wildcard can open.
const maxNames = 4096

// names is a DNS server that asks no other. It gives each allowed name a loopback address, at which
// the name's allowed ports lead to the keeper.
type names struct {
	rules    []egress.Rule
	hostname string
	listen   func(host string, at netip.AddrPort) error
	// report is called once for each name that is not allowed.
	report func(name string)

	reported  map[string]bool
	addresses map[string]netip.Addr
	// listening is false for a port that was taken at the last try.
	listening map[netip.AddrPort]bool
}

func newNames(rules []egress.Rule, hostname string, listen func(string, netip.AddrPort) error, report func(string)) *names {
	return &names{rules, hostname, listen, report, map[string]bool{}, map[string]netip.Addr{}, map[netip.AddrPort]bool{}}
}

// serveNames answers on port 53 of the relay's address, if the launcher allows low ports.
func (r *Relay) serveNames() {
	conn, err := new(net.ListenConfig).ListenPacket(r.lifetime, "udp4", wire.RelayHost+":53")
	if err != nil {
		return
	}
	context.AfterFunc(r.lifetime, func() { _ = conn.Close() })
	go func() {
		query := make([]byte, 1500)
		for {
			size, client, err := conn.ReadFrom(query)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			r.mu.Lock()
			answer, err := r.names.answer(query[:size])
			r.mu.Unlock()
			if err == nil {
				_, _ = conn.WriteTo(answer, client)
			}
		}
	}()
}

// reportLookup has the keeper log a refused name, which the client would only call unknown.
func (r *Relay) reportLookup(name string) {
	keeper, err := r.dial()
	if err != nil {
		return
	}
	defer keeper.Close()
	_ = keeper.SetDeadline(time.Now().Add(time.Second))
	fmt.Fprintf(keeper, "GET %s%s HTTP/1.0\r\n\r\n", wire.LookupPath, url.PathEscape(name))
	_, _ = keeper.Read(make([]byte, 1))
}

func (n *names) answer(query []byte) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil, errors.New("not a query")
	}
	question, err := parser.Question()
	if err != nil {
		return nil, err
	}
	addr, code := n.resolve(strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")))
	reply := dnsmessage.Message{
		Header: dnsmessage.Header{
			ID: header.ID, Response: true, Authoritative: true, RCode: code,
			RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
		},
		Questions: []dnsmessage.Question{question},
	}
	if addr.IsValid() && question.Type == dnsmessage.TypeA {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: addr.As4()},
		}}
	}
	return reply.Pack()
}

// resolve opens a name's ports only once it is asked for, because a listener on one address keeps
// the agent's own servers from taking that port on all addresses.
func (n *names) resolve(name string) (netip.Addr, dnsmessage.RCode) {
	if name == n.hostname || strings.HasSuffix("."+name, ".localhost") {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), dnsmessage.RCodeSuccess
	}
	addr, known := n.addresses[name]
	if next := len(n.addresses); !known && next < maxNames {
		addr = netip.AddrFrom4([4]byte{127, 86, byte(next / 250), byte(next%250 + 1)})
	}
	allowed, open := false, false
	for _, rule := range n.rules {
		if rule.AllowsName(name, rule.Port) {
			allowed = true
			open = addr.IsValid() && n.open(name, netip.AddrPortFrom(addr, rule.Port)) || open
		}
	}
	switch {
	case !allowed:
		if !n.reported[name] && len(n.reported) < maxNames && !strings.HasSuffix(name, ".arpa") {
			n.reported[name] = true
			n.report(name)
		}
		return netip.Addr{}, dnsmessage.RCodeNameError
	case !open:
		// The address would lead to the agent's own server.
		return netip.Addr{}, dnsmessage.RCodeServerFailure
	}
	return addr, dnsmessage.RCodeSuccess
}

func (n *names) open(name string, at netip.AddrPort) bool {
	n.addresses[name] = at.Addr()
	listening, tried := n.listening[at]
	if !listening {
		err := n.listen(name, at)
		if n.listening[at] = err == nil; err != nil && !tried {
			fmt.Fprintf(os.Stderr, "deny-gate: %s:%d can be reached only through HTTPS_PROXY for now (%v); "+
				"have your own server listen on 127.0.0.1, not on all addresses\n", name, at.Port(), err)
		}
	}
	return n.listening[at]
}
