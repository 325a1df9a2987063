package kube

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/control"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/shim/gate"
)

// connection leads to a keeper's control socket, through kubectl exec. If this process is killed, kubectl's
// input ends, and so the keeper learns of it.
type connection struct {
	io.Reader
	io.Writer
	close func()
	// err is kubectl's, once ended is closed.
	ended chan struct{}
	err   error
}

// connect sends a request to a run's keeper. The connection is closed when ctx ends.
func (c Cluster) connect(ctx context.Context, name string, request control.Request) (*connection, error) {
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirOutput.Close()
	ctx, cancel := context.WithCancel(ctx)
	cmd := c.background(ctx, "exec", "-i", keeperName(name), "-c", keeperRole, "--", gate.Keeper, "--connect", controlSocket)
	var stderr strings.Builder
	cmd.Stdout, cmd.Stderr = theirOutput, &stderr
	input, err := cmd.StdinPipe()
	if err == nil {
		cmd.Cancel = input.Close // kubectl is killed only if it then goes on
		err = cmd.Start()
	}
	if err != nil {
		cancel()
		return nil, errors.Join(explain(err, ""), output.Close())
	}
	context.AfterFunc(ctx, func() { _ = output.Close() })
	conn := &connection{Reader: output, Writer: input, close: cancel, ended: make(chan struct{})}
	go func() {
		defer close(conn.ended)
		if err := cmd.Wait(); stderr.Len() > 0 {
			conn.err = explain(err, stderr.String())
		}
	}()
	// If this fails, so does the first read.
	_, _ = input.Write(stream.Value(stream.Request, request).Bytes())
	return conn, nil
}

func (c *connection) Close() error {
	c.close()
	return nil
}

// failure says why a connection has ended early.
func (c *connection) failure() error {
	select {
	case <-c.ended:
		if c.err != nil {
			return c.err
		}
	case <-time.After(2 * time.Second):
	}
	return errors.New("the connection to the keeper's pod has ended")
}

// forward has a run's keeper send what it asks of a loopback address to that address of this machine, until
// ctx ends. The server there must speak HTTP/2 without TLS.
func (c Cluster) forward(ctx context.Context, name, address string) error {
	conn, err := c.connect(ctx, name, control.Request{Forward: address})
	if err != nil {
		return err
	}
	if frame, err := stream.Read(conn); err != nil {
		return conn.failure()
	} else if frame.Kind != stream.Started {
		return errors.New(strings.TrimSpace(string(frame.Data)))
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(conn, server) }()
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, conn)
	}()
	return nil
}
