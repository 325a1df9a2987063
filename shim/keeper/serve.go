package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

const maxHeader = 64 << 10

// Listen opens a Unix socket, given a path, or a TCP port, given HOST:PORT. The socket is open to
// every user, since a container's may be any: the token and the folder above it keep others out.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	network, name := wire.Endpoint(address)
	if limit := len(syscall.RawSockaddrUnix{}.Path) - 1; network == "unix" && len(name) > limit {
		return nil, fmt.Errorf("the keeper's socket %s has a path of more than %d bytes; choose a shorter folder", name, limit)
	}
	if network == "unix" && isDeadSocket(ctx, name) {
		_ = os.Remove(name)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, network, name)
	if err == nil && network == "unix" {
		if err = os.Chmod(name, 0o666); err != nil { //nolint:gosec // see above
			_ = listener.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("opening the keeper's address: %w", err)
	}
	return listener, nil
}

// isDeadSocket reports whether path is a socket on which nothing listens, as a killed keeper leaves
// it.
func isDeadSocket(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// Serve takes connections until Close, and then returns nil. It closes the listener.
func (k *Keeper) Serve(listener net.Listener) error {
	defer listener.Close()
	defer context.AfterFunc(k.lifetime, func() { _ = listener.Close() })()
	admitted := &connQueue{Listener: listener, conns: make(chan net.Conn), done: k.lifetime.Done()}
	route := func(w http.ResponseWriter, r *http.Request) { k.whileRunning(func() { k.route(w, r) }) }
	server := &http.Server{
		Handler:           withStallTimeout(k.stallTimeout, route),
		BaseContext:       func(net.Listener) context.Context { return k.lifetime },
		ConnContext:       withPeer,
		ReadHeaderTimeout: k.headerTimeout, IdleTimeout: k.stallTimeout, MaxHeaderBytes: maxHeader,
		ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = server.Serve(admitted) }()

	// This ring holds the connections that have not yet shown the token. A new one evicts the
	// oldest, so that clients without the token can't lock out those with it.
	unauthenticated := make([]atomic.Pointer[client], k.maxConnections)
	for next := 0; ; next = (next + 1) % len(unauthenticated) {
		conn, err := listener.Accept()
		switch {
		case k.lifetime.Err() != nil && err != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		case err != nil:
			// The process is most likely out of file descriptors, which is temporary.
			time.Sleep(50 * time.Millisecond)
			continue
		}
		c, slot := k.newClient(conn, admitted), &unauthenticated[next]
		oldest := slot.Swap(c)
		if oldest != nil {
			_ = oldest.Conn.Close()
		}
		go func() {
			relayed := k.greet(c)
			slot.CompareAndSwap(c, nil)
			if relayed && c.serve != nil {
				c.serve(c)
			}
			if !relayed || c.serve != nil || !admitted.add(&peer{client: c}) {
				_ = c.Close()
			}
		}()
	}
}

// client is an accepted connection. It is closed when the keeper stops, and releases its connection
// slot once.
type client struct {
	net.Conn
	// queue leads to the HTTP server.
	queue *connQueue
	// realURLs is set if the client trusts the keeper's certificate authority.
	realURLs bool
	// serve is set for a client that speaks no HTTP.
	serve       func(*client)
	unwatch     func() bool
	releaseSlot func()
	once        sync.Once
}

func (k *Keeper) newClient(conn net.Conn, queue *connQueue) *client {
	if socket, ok := conn.(*net.UnixConn); ok {
		// A Unix socket's buffer doesn't grow as TCP's does. At its default size, a download would
		// keep waiting for the relay.
		_ = socket.SetWriteBuffer(1 << 20)
	}
	return &client{
		Conn: conn, queue: queue, releaseSlot: func() {},
		unwatch: context.AfterFunc(k.lifetime, func() { _ = conn.Close() }),
	}
}

func (c *client) Close() error {
	c.once.Do(func() {
		c.unwatch()
		c.releaseSlot()
	})
	return c.Conn.Close()
}

// CloseWrite lets net/http end a response without resetting the connection.
func (c *client) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// NetConn returns the socket.
func (c *client) NetConn() net.Conn { return c.Conn }

// connQueue is a net.Listener that hands authenticated connections to the HTTP server.
type connQueue struct {
	net.Listener
	conns chan net.Conn
	done  <-chan struct{}
}

func (q *connQueue) add(conn net.Conn) bool {
	select {
	case q.conns <- conn:
		return true
	case <-q.done:
		return false
	}
}

func (q *connQueue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.done:
		return nil, net.ErrClosed
	}
}
