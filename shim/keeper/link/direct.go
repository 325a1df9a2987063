package link

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/keeper/internal/duplex"
)

// serveDirect serves the clients that ignore proxy variables. It listens where they connect, and
// asks the keeper for the same tunnel that any other client gets.
func (r *Relay) serveDirect() {
	rules := parseRules(r.session.reply.Reachable)
	hostname, _ := os.Hostname()
	r.loopback = map[loopbackPort]net.Listener{}
	// If a port can't be had, the proxy stays the way to it.
	if r.listenOnLoopback(rules) == nil {
		r.local = []string{"localhost", "127.0.0.1", "::1", "127.0.0.0/8", "0.0.0.0", hostname}
	}
	listen := func(host string, at netip.AddrPort) error {
		_, err := r.listenFor(host, at)
		return err
	}
	r.names = newNames(rules, strings.ToLower(hostname), listen, r.reportLookup)
	r.serveNames()
}

func parseRules(entries []string) (rules []egress.Rule) {
	for _, entry := range entries {
		if rule, err := egress.Parse(entry); err == nil {
			rules = append(rules, rule)
		}
	}
	return rules
}

// loopbackPort is a port of the container's loopback, and the keeper's host that it leads to.
type loopbackPort struct {
	host string
	at   netip.AddrPort
	// optional is set for IPv6, which the container may lack.
	optional bool
}

// listenOnLoopback leads the listed ports of the container's loopback to the keeper's. All its
// other ports stay the agent's own, or become so again.
func (r *Relay) listenOnLoopback(rules []egress.Rule) (err error) {
	ports := loopbackPorts(rules)
	for port, listener := range r.loopback {
		if !slices.Contains(ports, port) {
			_ = listener.Close()
			delete(r.loopback, port)
		}
	}
	for _, port := range ports {
		if r.loopback[port] != nil {
			continue
		}
		if listener, failure := r.listenFor(port.host, port.at); failure == nil {
			r.loopback[port] = listener
		} else if !port.optional {
			err = failure
		}
	}
	return err
}

// loopbackPorts gives each port to the first rule that names it.
func loopbackPorts(rules []egress.Rule) (ports []loopbackPort) {
	add := func(port loopbackPort) {
		if !slices.ContainsFunc(ports, func(other loopbackPort) bool { return other.at == port.at }) {
			ports = append(ports, port)
		}
	}
	localhost := netip.MustParseAddr("127.0.0.1")
	for _, rule := range rules {
		addr, host := localhost, rule.Name
		if rule.Prefix.Addr().IsLoopback() {
			if !rule.Prefix.Contains(addr) {
				addr = rule.Prefix.Addr()
			}
			host = addr.String()
		} else if host != "localhost" && !strings.HasSuffix(host, ".localhost") || host[0] == '*' {
			continue
		}
		add(loopbackPort{host, netip.AddrPortFrom(addr, rule.Port), false})
		if host == "localhost" {
			add(loopbackPort{host, netip.AddrPortFrom(netip.IPv6Loopback(), rule.Port), true})
		}
	}
	return ports
}

// listenFor leads connections to an address to the same port of the host.
func (r *Relay) listenFor(host string, at netip.AddrPort) (net.Listener, error) {
	target := net.JoinHostPort(host, strconv.Itoa(int(at.Port())))
	return r.listen(at.String(), func(client net.Conn) {
		defer client.Close()
		keeper, err := r.dial()
		if err != nil {
			return
		}
		defer keeper.Close()
		if connect(keeper, target) {
			duplex.Join(client, keeper, relayIdle)
		}
	})
}

// connect asks for a tunnel, and reads not a byte past the answer. The keeper logs a refusal.
func connect(keeper io.ReadWriter, target string) bool {
	_, err := io.WriteString(keeper, "CONNECT "+target+" HTTP/1.1\r\nHost: "+target+"\r\n\r\n")
	var answer []byte
	for next := make([]byte, 1); err == nil && !bytes.HasSuffix(answer, []byte("\r\n\r\n")); answer = append(answer, next[0]) {
		_, err = io.ReadFull(keeper, next)
	}
	return err == nil && bytes.HasPrefix(answer, []byte("HTTP/1.1 200 "))
}
