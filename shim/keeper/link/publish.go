package link

import (
	"net"
	"strconv"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/duplex"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// Execs delivers a connection for each imgtool exec.
func (r *Relay) Execs() <-chan net.Conn { return r.execs }

// Attaches delivers a connection for each client that attaches to the command. It is nil unless the keeper
// has the command wait for one.
func (r *Relay) Attaches() <-chan net.Conn { return r.attaches }

// serveVisitors takes the connections to published ports, and those of imgtool exec.
// The keeper can't call into the container, so one connection to it is always kept waiting for the next.
func (r *Relay) serveVisitors() {
	for r.lifetime.Err() == nil {
		var visitor wire.Reply
		keeper, err := r.session.keeper.dial(r.lifetime, wire.Accept, r.session.reply.Features)
		switch {
		case err != nil:
			time.Sleep(time.Second)
		case wire.Read(keeper, wire.MaxGreeting, &visitor) == nil && visitor.Exec:
			r.execs <- keeper
		case visitor.Attach && r.attaches != nil:
			r.attaches <- keeper
		case visitor.Port != 0:
			go r.joinLocal(keeper, strconv.Itoa(int(visitor.Port)))
		default:
			_ = keeper.Close()
			time.Sleep(time.Second)
		}
	}
}

// joinLocal tries both loopback addresses, since a server on localhost may have taken either.
func (r *Relay) joinLocal(keeper net.Conn, port string) {
	defer keeper.Close()
	for _, host := range []string{"127.0.0.1", "::1"} {
		if server, err := new(net.Dialer).DialContext(r.lifetime, "tcp", net.JoinHostPort(host, port)); err == nil {
			duplex.Join(keeper, server, relayIdle)
			return
		}
	}
}
