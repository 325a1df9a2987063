package link

import (
	"net"
	"strconv"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/duplex"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// servePublished takes the connections to published ports. The keeper can't call into the
// container, so one connection to it is always kept waiting for the next.
func (r *Relay) servePublished() {
	for r.lifetime.Err() == nil {
		var visitor wire.Reply
		keeper, err := r.session.keeper.dial(r.lifetime, wire.Accept, r.session.reply.Features)
		if err == nil && wire.Read(keeper, wire.MaxGreeting, &visitor) == nil && visitor.Port != 0 {
			go r.joinLocal(keeper, strconv.Itoa(int(visitor.Port)))
			continue
		}
		if err == nil {
			_ = keeper.Close()
		}
		time.Sleep(time.Second)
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
