// Package control runs a keeper as a process of its own, and lets imgtool work with one in a pod. For each
// connection imgtool has the cluster run deny-gate-keeper --connect there, so RBAC says who may, and no
// port leads to it. A connection opens with a Request, in the frames of package stream. Runs outlast an
// upgrade, so a Request may only grow.
package control

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"sync"
	"time"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/oneline"
)

// Request has one of its fields set.
type Request struct {
	// Command is joined with the entrypoint, which starts it. Without Argv it attaches to the first command.
	Command *stream.Command `json:"command,omitempty"`
	Records *Records        `json:"records,omitempty"`
	// Forward is an address in the keeper's pod. After a Started frame, the HTTP requests that arrive there
	// come over the connection, as HTTP/2. imgtool prove serves its scratch upstream that way.
	Forward string `json:"forward,omitempty"`
}

// Records asks for the audit log. Each Stdout frame holds one line. New lines follow until the client sends a
// frame or the keeper stops, and the last frame is Exit.
type Records struct {
	// Skip is the number of records that the client already has.
	Skip uint64 `json:"skip,omitempty"`
	// Owner stops the keeper when the client is done or has gone.
	Owner bool `json:"owner,omitempty"`
}

// server answers the requests for one keeper.
type server struct {
	keeper *keeper.Keeper
	// audit is the path of the keeper's log.
	audit string
	// closed ends once the keeper has written its last record.
	closed context.Context

	sending sync.RWMutex
}

func (s *server) serve(conn net.Conn) {
	if err := s.answer(conn); err != nil {
		(&stream.Conn{ReadWriteCloser: conn}).End(2, "imgtool: "+oneline.Text(err.Error()))
		_ = conn.Close()
	}
}

// wait returns once each client has the last records of a closed keeper.
func (s *server) wait() {
	s.sending.Lock()
	s.sending.Unlock() //nolint:staticcheck // the lock is only waited for
}

func (s *server) answer(conn net.Conn) error {
	var request Request
	frame, err := stream.Read(conn)
	if err == nil {
		err = frame.Decode(&request)
	}
	switch {
	case err != nil:
		return err
	case request.Command != nil:
		return s.keeper.Exec(conn, *request.Command)
	case request.Records != nil:
		return s.sendRecords(conn, *request.Records)
	case request.Forward != "":
		return forward(conn, request.Forward)
	}
	return errors.New("the run's keeper is of an earlier release, which can't do that")
}

func (s *server) sendRecords(conn net.Conn, asked Records) error {
	s.sending.RLock()
	defer s.sending.RUnlock()
	client := &stream.Conn{ReadWriteCloser: conn}
	following, finish := context.WithCancel(s.closed)
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		_, _ = stream.Read(conn)
		if asked.Owner {
			_ = s.keeper.Close()
		}
		finish()
		_, _ = io.Copy(io.Discard, conn)
	}()
	var seen uint64
	err := follow(following, s.audit, func(line []byte) error {
		if seen++; seen <= asked.Skip {
			return nil
		}
		return client.Send(stream.Frame{Kind: stream.Stdout, Data: line})
	})
	if err != nil {
		return err
	}
	client.End(0, "")
	// The pod's end would cut the client off.
	_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	<-gone
	return conn.Close()
}

// follow passes each line of a file to handle, as tail -f does. Once ctx has ended it reads to the end.
func follow(ctx context.Context, path string, handle func(line []byte) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	lines, offset := bufio.NewReader(file), int64(0)
	for isLast := false; ; {
		line, err := lines.ReadBytes('\n')
		switch {
		case err == nil:
			offset, err = offset+int64(len(line)), handle(line)
		case errors.Is(err, io.EOF) && isLast:
			return nil
		case errors.Is(err, io.EOF):
			select {
			case <-ctx.Done():
				isLast = true
			case <-time.After(100 * time.Millisecond):
			}
			// An unfinished line may yet be completed, or cut off.
			_, err = file.Seek(offset, io.SeekStart)
		}
		if err != nil {
			return err
		}
	}
}

func forward(conn net.Conn, address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	dial := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: dial, MaxConnsPerHost: 1, DisableCompression: true}
	transport.Protocols.SetUnencryptedHTTP2(true)
	if _, err := conn.Write(stream.Frame{Kind: stream.Started}.Bytes()); err != nil {
		return errors.Join(err, listener.Close())
	}
	rewrite := func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", address }
	server := http.Server{Handler: &httputil.ReverseProxy{Rewrite: rewrite, Transport: transport}, ReadHeaderTimeout: time.Minute}
	return server.Serve(listener)
}

// Connect joins two streams with a keeper's control socket, until the keeper closes the connection.
func Connect(socket string, in io.Reader, out io.Writer) error {
	conn, err := net.Dial("unix", socket)
	// The container counts as running before the keeper listens.
	for deadline := time.Now().Add(30 * time.Second); err != nil && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
		conn, err = net.Dial("unix", socket)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, in)
		_ = conn.(*net.UnixConn).CloseWrite()
	}()
	_, err = io.Copy(out, conn)
	return err
}
