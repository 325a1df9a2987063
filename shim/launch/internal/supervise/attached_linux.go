package supervise

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/internal/stream"
)

const (
	// attachTimeout ends a launch whose launcher was killed before it attached.
	attachTimeout = 2 * time.Minute
	// gracePeriod is how long a command has to end once its owner has gone.
	gracePeriod = 10 * time.Second
)

// RunAttached is Run for a command whose streams lead to the clients that attach, and to this process's
// output. The command starts once the first client is there, so that client misses nothing. beforeEnd runs
// before the clients learn the exit code.
func RunAttached(command []string, signals chan os.Signal, attaching <-chan net.Conn, beforeEnd func()) (int, error) {
	tooLate := time.AfterFunc(attachTimeout, func() { signals <- unix.SIGHUP })
	first, code := Await(attaching, signals)
	if !tooLate.Stop() || code != 0 {
		return max(code, signalled+int(unix.SIGHUP)), errors.New("imgtool has not attached, so the command was not started")
	}
	asked := readRequest(first)
	clients := &stream.Clients{Terminal: asked.Terminal != nil, Log: func(f stream.Frame) { _ = f.Print(os.Stdout, os.Stderr) }}
	stdio, err := stream.NewStdio(asked.Terminal, clients.Broadcast)
	if err != nil {
		return cannotRun, fmt.Errorf("making the command's streams: %w", err)
	}
	if asked.NoInput {
		stdio.EndInput()
	}
	pass := func(number syscall.Signal) { signals <- number }
	var attached sync.WaitGroup
	gone := clients.Attach(first, stdio, pass)
	attached.Go(func() {
		if <-gone; asked.Owner {
			pass(unix.SIGHUP)
			time.AfterFunc(gracePeriod, func() { pass(unix.SIGKILL) })
		}
	})
	clients.Start()

	ended := make(chan struct{})
	attached.Go(func() {
		for {
			select {
			case conn := <-attaching:
				attached.Go(func() {
					readRequest(conn)
					<-clients.Attach(conn, stdio, pass)
				})
			case <-ended:
				return
			}
		}
	})
	code, err = runOn(stdio, command, func(pid int) {
		go signal.Notify(signals)
		go forward(signals, pid)
	})
	if err != nil {
		fmt.Fprintln(stdio.Err, "sandbox-egress-init:", err)
	}
	close(ended)
	stdio.Close()
	beforeEnd()
	clients.End(code)
	// What a slow client has not read yet would go with the container.
	attached.Wait()
	return code, nil
}

// readRequest gives a client that has gone the zero request. The next read then fails too.
func readRequest(client net.Conn) (asked stream.Command) {
	if request, err := stream.Read(client); err == nil {
		_ = request.Decode(&asked)
	}
	return asked
}
