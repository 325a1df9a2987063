package outbound

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/imgtool/imgtool/internal/live"
	"github.com/imgtool/imgtool/internal/publicip"
)

const (
	// dialTimeout bounds a lookup, a connection and a handshake, each.
	dialTimeout = 30 * time.Second
	// Behind a company proxy outside names often don't resolve, and finding that out can be slow.
	proxiedLookupTimeout = 2 * time.Second
	// nextAddressDelay is the head start of each address over the next, as in RFC 8305.
	nextAddressDelay = 250 * time.Millisecond
	// responseHeaderTimeout bounds the wait for a response's header.
	responseHeaderTimeout = 30 * time.Minute
)

// Network opens the keeper's outgoing connections, under the policy's rules.
type Network struct {
	Rules live.Value[Rules]
	// Lookup resolves a name.
	Lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	// Proxy returns the company proxy for a URL, or nil.
	Proxy func(*url.URL) (*url.URL, error)

	// trusted holds a *Trusted for each ca_file.
	trusted sync.Map
}

// Route is a way to a target that has passed the checks. It dials the addresses that were checked
// and never looks the name up again, so a second DNS answer can't differ from the first.
type Route struct {
	network *Network
	target  Target
	addrs   []netip.Addr
	proxy   *url.URL
}

// TargetOf returns the target of an http or https URL.
func TargetOf(u *url.URL) (Target, error) {
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil || port == 0 || u.Hostname() == "" || len(u.Hostname()) > 254 {
		return Target{}, fmt.Errorf("%.300q is not HOST:PORT", u.Host)
	}
	return Target{u.Hostname(), uint16(port)}, nil
}

// Admit returns the route to a target that the rules allow, and otherwise a *Refusal. The scheme
// picks the company proxy.
func (n *Network) Admit(ctx context.Context, scheme string, t Target) (*Route, error) {
	if rules := n.Rules.Load(); !rules.Lists(t) {
		return nil, rules.Unlisted(t)
	}
	return n.AdmitUnlisted(ctx, scheme, t)
}

// AdmitUnlisted is Admit for a host that an upstream has named, such as LFS storage. It needs no
// rule of its own, but its addresses are still checked.
func (n *Network) AdmitUnlisted(ctx context.Context, scheme string, t Target) (*Route, error) {
	proxy, err := n.Proxy(&url.URL{Scheme: scheme, Host: t.String()})
	if err != nil {
		return nil, err
	}
	route := &Route{network: n, target: t, proxy: proxy}
	if proxy != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, proxiedLookupTimeout)
		defer cancel()
	}
	resolved, err := n.resolve(ctx, t.Host)
	switch {
	case err != nil && proxy != nil:
		return route, nil
	case err != nil:
		return nil, err
	}
	if route.addrs, err = n.Rules.Load().permitted(t, resolved); err != nil {
		return nil, err
	}
	if proxy != nil && len(route.addrs) < len(resolved) {
		// The proxy picks the address, so all of them must pass.
		return nil, &Refusal{Rule: rulePrivate, Reason: t.String() + " resolves to private addresses among others"}
	}
	return route, nil
}

func (n *Network) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs, err := n.Lookup(ctx, host)
	if err == nil && len(addrs) == 0 {
		err = fmt.Errorf("%s has no address", host)
	}
	return addrs, err
}

// DialTrusted connects to a host that the operator has named: a repository's, or the company proxy.
func (n *Network) DialTrusted(ctx context.Context, _, address string) (net.Conn, error) {
	t, err := TargetOf(&url.URL{Host: address})
	if err != nil {
		return nil, err
	}
	addrs, err := n.resolve(ctx, t.Host)
	if err != nil {
		return nil, err
	}
	return dialAny(ctx, addrs, t.Port)
}

func (n *Network) newTransport(config *tls.Config) *http.Transport {
	return &http.Transport{
		Proxy:       func(r *http.Request) (*url.URL, error) { return n.Proxy(r.URL) },
		DialContext: n.DialTrusted, TLSClientConfig: config,
		TLSHandshakeTimeout: dialTimeout, ResponseHeaderTimeout: responseHeaderTimeout,
		MaxIdleConnsPerHost: 8, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: 1 << 20,
	}
}

// Transport returns an HTTP transport for one request to the route's target.
func (r *Route) Transport(config *tls.Config) *http.Transport {
	transport := r.network.newTransport(config)
	transport.Proxy, transport.DisableKeepAlives, transport.DisableCompression = http.ProxyURL(r.proxy), true, true
	if r.proxy == nil {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return r.Dial(ctx) }
	}
	return transport
}

// WhileAllowed returns a context that ends once the rules would no longer admit the route.
func (r *Route) WhileAllowed(ctx context.Context) (context.Context, context.CancelFunc) {
	return r.network.Rules.While(ctx, func(rules Rules) bool {
		closed := func(addr netip.Addr) bool { return !rules.permits(addr, r.target.Port) }
		return rules.Lists(r.target) && !slices.ContainsFunc(r.addrs, closed)
	})
}

// Dial connects to the route's target.
func (r *Route) Dial(ctx context.Context) (net.Conn, error) {
	if r.proxy != nil {
		return r.tunnel(ctx)
	}
	return dialAny(ctx, r.addrs, r.target.Port)
}

// Address says for the log where the route leads.
func (r *Route) Address() string {
	if r.proxy != nil {
		return "proxy " + r.proxy.Host
	}
	text := r.addrs[0].String()
	for _, addr := range r.addrs[1:min(len(r.addrs), 8)] {
		text += "," + addr.String()
	}
	return text
}

// dialAny dials the addresses with staggered starts and returns the first connection, so that a
// dead address costs little time.
func dialAny(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	// Every connection starts here, also one to a host that the operator has named.
	if addrs = slices.DeleteFunc(slices.Clone(addrs), publicip.IsDashboard); len(addrs) == 0 {
		return nil, errDashboard
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	won, failed := make(chan net.Conn), make(chan error, len(addrs))
	dial := func(addr netip.Addr) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(addr, port).String())
		if err != nil {
			failed <- err
			return
		}
		select {
		case won <- conn:
		case <-ctx.Done():
			_ = conn.Close()
			failed <- ctx.Err()
		}
	}
	for started, ended := 0, 0; ; {
		var next <-chan time.Time
		if started < len(addrs) {
			go dial(addrs[started])
			started, next = started+1, time.After(nextAddressDelay)
		}
		select {
		case conn := <-won:
			return conn, nil
		case err := <-failed:
			ended++
			if ended == len(addrs) {
				return nil, err
			}
		case <-next:
		}
	}
}
