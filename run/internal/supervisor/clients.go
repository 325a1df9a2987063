package supervisor

import (
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/output"
)

// stallTimeout is how long a terminal that takes no output, such as one behind a dead ssh connection, may
// hold up the command. Without a terminal the client is a pipe, which may take its time.
const stallTimeout = 10 * time.Second

// clients are those who are attached to the command. Its output goes to each of them, and to the log.
type clients struct {
	terminal bool

	mu       sync.Mutex
	log      *output.Log
	modes    modes
	attached map[*client]bool
	started  bool
	stopping bool
}

type client struct {
	*stream.Conn
	socket net.Conn
}

func (all *clients) add(conn net.Conn) *client {
	c := &client{&stream.Conn{ReadWriteCloser: conn}, conn}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.attached == nil {
		all.attached = map[*client]bool{}
	}
	all.attached[c] = true
	if all.started {
		// A new connection has room for these.
		_ = c.Send(stream.Value(stream.Started, all.terminal))
		_ = c.Send(stream.Frame{Kind: stream.Stdout, Data: all.modes.replay()})
	}
	return c
}

func (all *clients) drop(c *client) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.attached, c)
	_ = c.Close()
}

func (all *clients) start() { all.broadcast(stream.Value(stream.Started, all.terminal)) }

func (all *clients) end(code int) { all.broadcast(stream.Value(stream.Exit, code)) }

func (all *clients) broadcast(f stream.Frame) {
	all.mu.Lock()
	all.started = all.started || f.Kind == stream.Started
	// The progress of the set-up is no output of the command's.
	if all.started && (f.Kind == stream.Stdout || f.Kind == stream.Stderr) {
		all.log.Append(f)
		if all.terminal {
			all.modes.follow(f.Data)
		}
	}
	attached, hurried := slices.Collect(maps.Keys(all.attached)), all.terminal || all.stopping
	all.mu.Unlock()
	for _, c := range attached {
		if hurried {
			_ = c.socket.SetWriteDeadline(time.Now().Add(stallTimeout))
		}
		if c.Send(f) != nil {
			all.drop(c)
		}
		_ = c.socket.SetWriteDeadline(time.Time{})
	}
}

// stopWaiting keeps a client that doesn't read from holding up the run's end.
func (all *clients) stopWaiting() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.stopping = true
	for c := range all.attached {
		_ = c.socket.SetWriteDeadline(time.Now().Add(time.Second))
	}
}
