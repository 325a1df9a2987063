package keeper

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/duplex"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// visitor is a connection to a published port that waits for the entrypoint to take it.
type visitor struct {
	net.Conn
	port uint16
}

// Publish leads the listener's connections to a port on the container's loopback, until Close. Call
// it before the container starts.
func (k *Keeper) Publish(listener net.Listener, port uint16) {
	k.publishes.Store(true)
	context.AfterFunc(k.lifetime, func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(50 * time.Millisecond) // most likely out of file descriptors, which is temporary
				continue
			}
			select {
			case k.visitors <- visitor{conn, port}:
			case <-k.lifetime.Done():
				_ = conn.Close()
			}
		}
	}()
}

// handOver joins the entrypoint's connection with the next visitor's.
func (k *Keeper) handOver(c *client) {
	select {
	case v := <-k.visitors:
		defer v.Close()
		if wire.Write(c, wire.Reply{Version: wire.Version, Port: v.port}) == nil {
			duplex.Join(c, v.Conn, k.idleTimeout)
		}
	case <-k.lifetime.Done():
	}
}
