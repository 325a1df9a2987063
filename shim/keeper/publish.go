package keeper

import (
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/duplex"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// visitor is a connection that waits for the entrypoint to take it.
type visitor struct {
	net.Conn
	// port is the container's. Without one, the visitor has a command for the entrypoint.
	port    uint16
	command stream.Command
	attach  bool
}

// Exec records a command, and has the entrypoint of a named run start it for the client. Under
// Config.Attaches, a command with no program attaches the client to the first one.
func (k *Keeper) Exec(client net.Conn, command stream.Command) error {
	for _, text := range slices.Concat(command.Argv, command.Env) {
		if _, value, _ := strings.Cut(text, "="); k.masked.FoundIn(text) || k.masked.FoundIn(value) {
			return errors.New("the command or --env holds a credential of the run's; take it out, since the keeper adds the credential")
		}
	}
	attach := k.attaches && len(command.Argv) == 0
	// The first client may come long before the entrypoint is ready.
	var timeout <-chan time.Time
	if !attach {
		timeout = time.After(k.headerTimeout)
		if err := k.journal.Record(audit.Record{Kind: audit.Exec, Outcome: audit.Allowed, Argv: program(command.Argv)}); err != nil {
			return err
		}
	}
	select {
	case k.visitors <- visitor{Conn: client, command: command, attach: attach}:
		return nil
	case <-k.lifetime.Done():
		return errors.New("the run has ended")
	case <-timeout:
		return errors.New("the container's entrypoint does not answer")
	}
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
			case k.visitors <- visitor{Conn: conn, port: port}:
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
		reply, idle := wire.Reply{Version: wire.Version, Port: v.port, Exec: v.port == 0 && !v.attach, Attach: v.attach}, k.idleTimeout
		err := wire.Write(c, reply)
		if err == nil && v.port == 0 {
			_, err = c.Write(stream.Value(stream.Request, v.command).Bytes())
			idle = math.MaxInt64 // a shell may wait for days
		}
		if err == nil {
			duplex.Join(c, v.Conn, idle)
		}
	case <-k.lifetime.Done():
	}
}
