package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/imgtool/imgtool/internal/accept"
	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/shim/keeper/internal/duplex"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// This is longer than the keeper's idle timeout, so that only the keeper's applies.
const relayIdle = 24 * time.Hour

// Session is a launch that the keeper has admitted.
type Session struct {
	keeper *Keeper
	reply  wire.Reply
}

// Relay is a loopback port that leads to the keeper. It adds the token to each connection.
type Relay struct {
	// The pointer keeps a Relay comparable, as release 1's is.
	*relayState
}

type relayState struct {
	session  *Session
	listener net.Listener
	// lifetime ends at Close, and every listener with it.
	lifetime context.Context
	stop     context.CancelFunc
	// local are the hosts that clients reach without the proxy.
	local           []string
	trust           trust
	execs, attaches chan net.Conn

	// mu guards what follows, and what watch changes in the session's reply.
	mu sync.Mutex
	// names is nil unless the relay serves the clients that ignore proxy variables.
	names *names
	// loopback holds the listeners that lead to the keeper's loopback.
	loopback map[loopbackPort]net.Listener
}

// Relay starts a relay on 127.0.0.86:28686, or on a free port where that one is taken. It also
// serves the clients that ignore proxy variables, and writes the files that make clients trust the
// keeper.
func (s *Session) Relay(ctx context.Context) (*Relay, error) {
	r := &Relay{&relayState{session: s, local: s.reply.Local, execs: make(chan net.Conn)}}
	r.lifetime, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	var err error
	if r.listener, err = r.listen(wire.RelayHost+":"+wire.RelayPort, r.forward); err != nil {
		r.listener, err = r.listen(wire.RelayHost+":0", r.forward)
	}
	if err != nil {
		r.stop()
		return nil, fmt.Errorf("starting the relay to the keeper: %w; bring the loopback interface up", err)
	}
	if r.trust, err = writeTrust(s.reply.Authority); err != nil {
		return nil, errors.Join(fmt.Errorf("writing the keeper's certificate: %w; make /dev/shm or TMPDIR writable", err), r.Close())
	}
	// In the keeper's own network, a listener would take the place of the server that it leads to.
	if slices.Contains(s.reply.Features, features.RealURLs) && s.reply.Network != wire.NetworkNamespace() {
		r.serveDirect()
	}
	if s.reply.Attach {
		r.attaches = make(chan net.Conn)
	}
	if s.reply.Publishes {
		go r.serveVisitors()
	}
	if s.reply.Changes {
		go r.watch()
	}
	return r, nil
}

// URL returns the relay's address as a proxy's URL.
func (r *Relay) URL() string { return "http://" + r.listener.Addr().String() }

// Close stops the relay from taking new connections, and removes its files.
func (r *Relay) Close() error {
	err := r.listener.Close()
	r.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(err, os.RemoveAll(r.trust.folder))
}

// listen passes each connection to an address to serve, until Close.
func (r *Relay) listen(address string, serve func(net.Conn)) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(r.lifetime, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(r.lifetime, func() { _ = listener.Close() })
	go accept.All(listener, serve)
	return listener, nil
}

func (r *Relay) dial() (net.Conn, error) {
	return r.session.keeper.dial(r.lifetime, wire.Relay, r.session.reply.Features)
}

func (r *Relay) forward(client net.Conn) {
	keeper, err := r.dial()
	if err == nil {
		duplex.Join(client, keeper, relayIdle)
		return
	}
	defer client.Close()
	// A client may discard an answer that comes before its request.
	_ = client.SetReadDeadline(time.Now().Add(timeout))
	_, _ = client.Read(make([]byte, 1))
	text := "deny-gate: " + err.Error() + "\n"
	_, _ = fmt.Fprintf(client, "HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(text), text)
	// Closing with the request unread would reset the connection and lose the answer.
	_, _ = io.Copy(io.Discard, client)
}
