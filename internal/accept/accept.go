// Package accept holds the loop that takes a listener's connections.
package accept

import (
	"errors"
	"net"
	"time"
)

// All gives each connection to serve, in a goroutine of its own, until the listener is closed.
func All(listener net.Listener, serve func(net.Conn)) {
	for {
		switch conn, err := listener.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Most likely this process is out of file descriptors, which is temporary.
			time.Sleep(50 * time.Millisecond)
		default:
			go serve(conn)
		}
	}
}
