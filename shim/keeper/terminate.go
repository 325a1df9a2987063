package keeper

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/imgtool/imgtool/shim/audit"
)

// peerKey is the key of a request's peer in its context.
type peerKey struct{}

// peer is a connection as the HTTP server sees it.
type peer struct {
	*client
	// host is set once the client has asked to CONNECT to one of the keeper's hosts.
	host *host
	// pending is what the client sent right after its CONNECT.
	pending []byte
}

func (p *peer) Read(buffer []byte) (int, error) {
	if len(p.pending) == 0 {
		return p.client.Read(buffer)
	}
	n := copy(buffer, p.pending)
	p.pending = p.pending[n:]
	return n, nil
}

func withPeer(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, peerKey{}, conn)
}

func peerOf(r *http.Request) *peer { return r.Context().Value(peerKey{}).(*peer) }

// terminate answers a CONNECT as the host itself, and gives the connection back to the HTTP server.
func (k *Keeper) terminate(w http.ResponseWriter, c *client, h *host, offerHTTP2 bool) {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	pending, _ := buffered.Peek(buffered.Reader.Buffered())
	// A write that fails here fails the next read too.
	_, _ = io.WriteString(c, "HTTP/1.1 200 Connection established\r\n\r\n")
	conn, err := k.handshake(&peer{c, h, pending}, offerHTTP2)
	if err != nil && !errors.Is(err, io.EOF) && k.lifetime.Err() == nil {
		k.journal.Note(audit.Record{
			Kind: audit.Connect, Outcome: audit.Failed, Target: h.target.String(),
			Detail: "the client may not trust the keeper's certificate, which SSL_CERT_FILE holds: " + err.Error(),
		})
	}
	if err != nil || !c.queue.add(conn) {
		_ = c.Close()
	}
}

func (k *Keeper) handshake(p *peer, offerHTTP2 bool) (net.Conn, error) {
	if p.host.tls == nil {
		return p, nil
	}
	config, err := p.host.tls()
	if err != nil {
		return nil, err
	}
	if offerHTTP2 {
		config = config.Clone()
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	ctx, cancel := context.WithTimeout(k.lifetime, k.headerTimeout)
	defer cancel()
	secure := tls.Server(p, config)
	return secure, secure.HandshakeContext(ctx)
}
