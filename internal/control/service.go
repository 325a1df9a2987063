package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/imgtool/imgtool/internal/accept"
	"github.com/imgtool/imgtool/shim/keeper"
)

// Service is a keeper as a process of its own.
type Service struct {
	// Listen is the keeper's address. Canary, a HOST:PORT, and Control, a Unix socket's path, may be empty.
	Listen, Canary, Control string
	// PrintAudit copies the audit log to Stdout.
	PrintAudit     bool
	Stdout, Stderr io.Writer
}

// Run serves until ctx ends, or the run's owner has gone.
func (s Service) Run(ctx context.Context, config keeper.Config) (err error) {
	if config.Audit == "" && (s.PrintAudit || s.Control != "") {
		return errors.New("--print-audit and --control need --audit FILE")
	}
	// The canary answers first, so it can't look closed while the keeper answers.
	if s.Canary != "" {
		canary, err := net.Listen("tcp", s.Canary)
		if err != nil {
			return fmt.Errorf("opening the canary: %w", err)
		}
		defer canary.Close()
		go accept.All(canary, func(conn net.Conn) { _ = conn.Close() })
		config.Canary = uint16(canary.Addr().(*net.TCPAddr).Port)
	}
	config.Notices, config.Attaches = s.Stderr, s.Control != ""
	k, err := keeper.New(config)
	if err != nil {
		return err
	}

	closed, noteClosed := context.WithCancel(context.WithoutCancel(ctx))
	requests := &server{keeper: k, audit: config.Audit, closed: closed}
	var printing sync.WaitGroup
	defer func() {
		err = errors.Join(err, k.Close())
		noteClosed()
		printing.Wait()
		requests.wait()
	}()
	listener, err := keeper.Listen(ctx, s.Listen)
	if err != nil {
		return err
	}
	if s.Control != "" {
		socket, err := net.Listen("unix", s.Control)
		if err != nil {
			return fmt.Errorf("opening the control socket: %w", err)
		}
		defer socket.Close()
		go accept.All(socket, requests.serve)
	}
	fmt.Fprintln(s.Stdout, "listening on", listener.Addr())
	if s.PrintAudit {
		printing.Go(func() {
			_ = follow(closed, config.Audit, func(line []byte) error {
				_, err := s.Stdout.Write(line)
				return err
			})
		})
	}
	context.AfterFunc(ctx, func() { _ = k.Close() })
	return k.Serve(listener)
}
