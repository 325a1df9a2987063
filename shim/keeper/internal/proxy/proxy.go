// Package proxy carries what egress.allow lists, and adds no credential.
package proxy

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/duplex"
	"github.com/imgtool/imgtool/shim/keeper/internal/journal"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/oneline"
)

// Proxy serves CONNECT, and requests with an absolute URL.
type Proxy struct {
	Network *outbound.Network
	Journal *journal.Journal
	// Lifetime ends when the keeper stops.
	Lifetime context.Context
	// Idle is how long a tunnel may stay silent.
	Idle time.Duration
}

// Serve answers one request. For a host that the operator has named, trusted is the way there, and
// the caller has allowed the request. Otherwise it is nil, and the host and its addresses are checked.
func (p *Proxy) Serve(w http.ResponseWriter, r *http.Request, trusted http.RoundTripper) {
	scheme := r.URL.Scheme
	if r.Method == http.MethodConnect {
		scheme = "https"
	}
	target, err := outbound.TargetOf(r.URL)
	switch {
	case err != nil:
		writeError(w, http.StatusBadRequest, err)
		return
	case scheme != "http" && scheme != "https":
		writeError(w, http.StatusBadRequest, errors.New("the keeper forwards only http and https URLs"))
		return
	case r.Method == http.MethodTrace:
		// A company proxy would echo the keeper's own Proxy-Authorization.
		writeError(w, http.StatusMethodNotAllowed, errors.New("the keeper does not forward TRACE"))
		return
	}
	ctx := r.Context()
	if r.Method == http.MethodConnect {
		// A client may send all that it has and half-close, which would end the request's context.
		ctx = p.Lifetime
	}
	record := audit.Record{Kind: audit.Connect, Outcome: audit.Allowed, Target: target.String()}
	var route *outbound.Route
	if trusted == nil {
		if route, err = p.Network.Admit(ctx, scheme, target); err != nil {
			p.fail(w, target, err)
			return
		}
		record.Address, trusted = route.Address(), route.Transport(nil)
		var cancel context.CancelFunc
		ctx, cancel = route.WhileAllowed(ctx)
		defer cancel()
	}
	if err := p.Journal.Record(record); err != nil {
		writeError(w, http.StatusServiceUnavailable, err)
		return
	}
	if r.Method != http.MethodConnect {
		Forward(w, r.WithContext(ctx), trusted, func(err error) { p.fail(w, target, err) })
	} else if err := p.tunnel(ctx, w, route); err != nil {
		p.fail(w, target, err)
	}
}

func (p *Proxy) tunnel(ctx context.Context, w http.ResponseWriter, route *outbound.Route) error {
	server, err := route.Dial(ctx)
	if err != nil {
		return err
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer client.Close()
	// A write that fails here ends the tunnel below just the same.
	_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
	_, _ = io.CopyN(server, buffered, int64(buffered.Reader.Buffered()))
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	// The kernel can splice only between the sockets themselves.
	socket := client
	if wrapper, ok := client.(interface{ NetConn() net.Conn }); ok {
		socket = wrapper.NetConn()
	}
	duplex.Join(socket, server, p.Idle)
	return nil
}

// Forward sends a request to its URL and streams the response back. If there is none it calls fail.
func Forward(w http.ResponseWriter, r *http.Request, via http.RoundTripper, fail func(error)) {
	// A server may answer while the request is still coming.
	_ = http.NewResponseController(w).EnableFullDuplex()
	forwarder := &httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			// A Host header of the client's choice could reach another site on the same server.
			request.Out.URL.RawQuery, request.Out.Host = request.In.URL.RawQuery, ""
		},
		Transport: via,
		// A slow stream of known length, such as a log that is being written, must not wait in a
		// buffer.
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { fail(err) },
	}
	forwarder.ServeHTTP(w, r)
}

func (p *Proxy) fail(w http.ResponseWriter, target outbound.Target, err error) {
	record := audit.Record{Kind: audit.Connect, Outcome: audit.Failed, Target: target.String(), Detail: err.Error()}
	status := http.StatusBadGateway
	if refusal, ok := errors.AsType[*outbound.Refusal](err); ok {
		record.Outcome, record.Rule, record.Detail, record.Allow = audit.Refused, refusal.Rule, refusal.Reason, refusal.Allow
		status = http.StatusForbidden
	}
	p.Journal.Note(record)
	writeError(w, status, err)
}

func writeError(w http.ResponseWriter, status int, err error) {
	http.Error(w, "deny-gate: "+oneline.Text(err.Error()), status)
}
