// Package supervisor is the process that holds one named run: its credentials, its keeper, its container
// and its terminal. It needs neither the terminal nor the daemon that it was started from.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/output"
	"github.com/imgtool/imgtool/run/internal/state"
)

// Agent runs a spec to its end, and returns the exit code. It prints its own errors.
type Agent func(ctx context.Context, spec api.Spec, run *named.Run, stdio *stream.Stdio) int

type supervisor struct {
	daemon  daemonLog
	stdio   *stream.Stdio
	clients *stream.Clients
	signals chan os.Signal
	// kill ends the set-up or the container.
	kill context.CancelFunc
	// controls is set when started is closed. ended is closed when the container has gone.
	controls       named.Controls
	started, ended chan struct{}
}

// Start starts the supervisor of a run that the daemon has admitted, and hands it the run's lock. It
// returns a connection that is attached from the first byte on.
func Start(name string, folder state.Folder, lock *os.File, launch api.Launch) (*stream.Conn, error) {
	cmd, err := folder.Command(api.SupervisorProgram, name)
	if err != nil {
		return nil, err
	}
	defer cmd.Stderr.(io.Closer).Close()
	// The socket is there before the process, so no client has to wait for it.
	listener, err := folder.Listen()
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	socket, err := listener.(*net.UnixListener).File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	cmd.ExtraFiles = []*os.File{lock, socket}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	return api.Send(context.Background(), folder, api.Order{Launch: &launch})
}

// Main is the process that Start starts.
func Main(name string, lock, socket *os.File, agent Agent) error {
	folder, err := state.Run(name)
	if err != nil {
		return err
	}
	daemon, err := api.NewClient()
	if err != nil {
		return err
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	_ = socket.Close()
	orders := acceptOrders(listener)
	first, early := orders.awaitLaunch()
	if first == nil {
		return errors.New("the command that started this run has gone")
	}
	launch := first.Launch

	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	s := &supervisor{
		daemon:  daemonLog{daemon, name},
		clients: &stream.Clients{Log: output.Open(folder).Append, Terminal: launch.Spec.Terminal}, kill: kill,
		signals: make(chan os.Signal, 16), started: make(chan struct{}), ended: make(chan struct{}),
	}
	var size *stream.Size
	if launch.Spec.Terminal {
		size = &launch.Size
	}
	if s.stdio, err = stream.NewStdio(size, s.clients.Broadcast); err != nil {
		return fmt.Errorf("making the command's streams: %w", err)
	}
	if !launch.Spec.Interactive {
		s.stdio.EndInput()
	}
	s.clients.Attach(first.conn, s.stdio, s.signal)
	go s.serve(early, orders)
	go s.stopWithMachine(folder, lock)

	code := agent(ctx, launch.Spec, &named.Run{
		Name: name, Volumes: folder.Path(state.Volumes), Log: s.daemon,
		Answers: launch.Answers, Signals: s.signals, Started: s.start,
	}, s.stdio)
	close(s.ended)
	s.stdio.Close()
	// A client that learns of the end may start or remove the run at once.
	_ = listener.Close()
	_ = lock.Close()
	s.clients.End(code)
	return nil
}

func (s *supervisor) start(controls named.Controls) {
	s.controls = controls
	_ = s.daemon.call("PUT /v1/runs/"+s.daemon.name+"/image-hosts", controls.ImageHosts()) // without them, --save allows less
	close(s.started)
	s.clients.Start()
	// Building and verifying an image take far more memory than the days that follow.
	time.AfterFunc(time.Second, debug.FreeOSMemory)
}

// stopWithMachine stops the run when the machine shuts down, or the run's folder is deleted.
func (s *supervisor) stopWithMachine(folder state.Folder, lock *os.File) {
	told, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() {
		folder.AwaitRemoval(lock)
		stop()
	}()
	<-told.Done()
	s.stop(api.StopTimeout)
}

func (s *supervisor) stop(timeout time.Duration) {
	s.signal(syscall.SIGTERM)
	time.AfterFunc(timeout, func() {
		s.kill()
		s.clients.StopWaiting()
	})
}

// signal passes a signal to the command. Before there is one, it ends the set-up.
func (s *supervisor) signal(number syscall.Signal) {
	select {
	case <-s.started:
		select {
		case s.signals <- number:
		case <-s.ended:
		}
	default:
		if number != syscall.SIGWINCH {
			s.kill()
		}
	}
}
