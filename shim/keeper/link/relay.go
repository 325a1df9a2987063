package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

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
	session  *Session
	listener net.Listener
}

// Relay starts a relay on 127.0.0.86:28686, or on a free port where that one is taken.
func (s *Session) Relay(ctx context.Context) (*Relay, error) {
	var config net.ListenConfig
	listener, err := config.Listen(ctx, "tcp4", wire.RelayHost+":"+wire.RelayPort)
	if err != nil {
		listener, err = config.Listen(ctx, "tcp4", wire.RelayHost+":0")
	}
	if err != nil {
		return nil, fmt.Errorf("starting the relay to the keeper: %w", err)
	}
	r := &Relay{s, listener}
	go r.serve(context.WithoutCancel(ctx))
	return r, nil
}

// URL returns the relay's address as a proxy's URL.
func (r *Relay) URL() string { return "http://" + r.listener.Addr().String() }

// Close stops the relay from taking new connections.
func (r *Relay) Close() error { return r.listener.Close() }

func (r *Relay) serve(ctx context.Context) {
	for {
		client, err := r.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Most likely this process is out of file descriptors, which is temporary.
			time.Sleep(50 * time.Millisecond)
		default:
			go r.forward(ctx, client)
		}
	}
}

func (r *Relay) forward(ctx context.Context, client net.Conn) {
	keeper, err := r.session.keeper.dial(ctx, wire.Relay)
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
