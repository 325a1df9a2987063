package stream

import (
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// stallTimeout is how long a terminal that takes no output, such as one behind a dead ssh connection, may
// hold up the command. Without a terminal the client is a pipe, which may take its time.
const stallTimeout = 10 * time.Second

// Clients are those who are attached to a command. Its output goes to each of them, and to Log.
type Clients struct {
	Terminal bool
	Log      func(Frame)

	mu       sync.Mutex
	modes    modes
	attached map[*client]bool
	started  bool
	stopping bool
}

type client struct {
	*Conn
	socket net.Conn
}

// Attach adds a client, and feeds the command from it. The channel is closed once the client has gone.
func (all *Clients) Attach(conn net.Conn, command *Stdio, signal func(syscall.Signal)) <-chan struct{} {
	c, gone := all.add(conn), make(chan struct{})
	go func() {
		defer close(gone)
		command.Feed(c.Conn, signal)
		all.drop(c)
	}()
	return gone
}

func (all *Clients) add(conn net.Conn) *client {
	c := &client{&Conn{ReadWriteCloser: conn}, conn}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.attached == nil {
		all.attached = map[*client]bool{}
	}
	all.attached[c] = true
	if all.started {
		// A new connection has room for these.
		_ = c.Send(Value(Started, all.Terminal))
		_ = c.Send(Frame{Kind: Stdout, Data: all.modes.replay()})
	}
	return c
}

func (all *Clients) drop(c *client) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.attached, c)
	_ = c.Close()
}

// Start tells the clients that the command takes input.
func (all *Clients) Start() { all.Broadcast(Value(Started, all.Terminal)) }

// End tells the clients the command's exit code.
func (all *Clients) End(code int) { all.Broadcast(Value(Exit, code)) }

// Broadcast sends a frame to each client.
func (all *Clients) Broadcast(f Frame) {
	all.mu.Lock()
	all.started = all.started || f.Kind == Started
	// The progress of the set-up is no output of the command's.
	if all.started && (f.Kind == Stdout || f.Kind == Stderr) {
		all.Log(f)
		if all.Terminal {
			all.modes.follow(f.Data)
		}
	}
	attached, hurried := slices.Collect(maps.Keys(all.attached)), all.Terminal || all.stopping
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

// StopWaiting keeps a client that doesn't read from holding up the run's end.
func (all *Clients) StopWaiting() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.stopping = true
	for c := range all.attached {
		_ = c.socket.SetWriteDeadline(time.Now().Add(time.Second))
	}
}
