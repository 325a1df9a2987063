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
	var rules []egress.Rule
	for _, entry := range r.session.reply.Reachable {
		if rule, err := egress.Parse(entry); err == nil {
			rules = append(rules, rule)
		}
	}
	hostname, _ := os.Hostname()
	// If a port can't be had, the proxy stays the way to it.
	if r.listenOnLoopback(rules) {
		r.local = []string{"localhost", "127.0.0.1", "::1", "127.0.0.0/8", "0.0.0.0", hostname}
	}
	r.serveNames(rules, strings.ToLower(hostname))
}

// listenOnLoopback leads the listed ports of the container's loopback to the keeper's. All its
// other ports stay the agent's own.
func (r *Relay) listenOnLoopback(rules []egress.Rule) bool {
	localhost := netip.MustParseAddr("127.0.0.1")
	var taken []netip.AddrPort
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
		if at := netip.AddrPortFrom(addr, rule.Port); !slices.Contains(taken, at) {
			taken = append(taken, at)
			if r.listenFor(host, at) != nil {
				return false
			}
		}
		if host == "localhost" {
			_ = r.listenFor(host, netip.AddrPortFrom(netip.IPv6Loopback(), rule.Port)) // there may be no IPv6
		}
	}
	return true
}

// listenFor leads connections to an address to the same port of the host.
func (r *Relay) listenFor(host string, at netip.AddrPort) error {
	target := net.JoinHostPort(host, strconv.Itoa(int(at.Port())))
	_, err := r.listen(at.String(), func(client net.Conn) {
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
	return err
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
