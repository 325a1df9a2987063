package api

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/state"
)

// VersionHeader carries the client's Version.
const VersionHeader = "Imgtool-Version"

// ErrDown means that no daemon listens.
var ErrDown = errors.New("the daemon is not running")

// Version identifies this build, wherever it is installed. Call it before the executable is replaced.
var Version = sync.OnceValue(func() string {
	build, _ := debug.ReadBuildInfo()
	var size int64
	self, _ := os.Executable()
	if info, err := os.Stat(self); err == nil {
		size = info.Size() // tells apart two builds of one changed checkout
	}
	return fmt.Sprintf("%s, build %.4x", build.Main.Version, sha256.Sum256(fmt.Append(nil, build, size)))
})

// Client calls the daemon over its socket.
type Client struct {
	Folder state.Folder
	http   http.Client
}

// NewClient returns a client of this user's daemon. It connects to nothing yet.
func NewClient() (*Client, error) {
	folder, err := state.Daemon()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := folder.Dial(ctx)
		if err != nil && !folder.IsLocked() {
			err = ErrDown
		}
		return conn, err
	}
	// A connection that was kept could lead to a daemon that has since been killed.
	return &Client{folder, http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}, err
}

// Call sends a request such as "POST /v1/stop". The request and the answer are JSON, and may be nil.
func (c *Client) Call(ctx context.Context, route string, request, answer any) error {
	method, path, _ := strings.Cut(route, " ")
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, method, "http://daemon"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	// Each daemon has a new one. Without it, the daemon says what is wrong.
	token, _ := os.ReadFile(c.Folder.Path(state.Token))
	r.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	r.Header.Set(VersionHeader, Version())
	response, err := c.http.Do(r)
	if errors.Is(err, ErrDown) {
		return ErrDown
	} else if err != nil {
		return fmt.Errorf("the daemon in %s is unreachable: %w", c.Folder, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return errors.New(strings.TrimSpace(string(text)))
	}
	if answer == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

// Send opens a connection to a run's supervisor.
func Send(ctx context.Context, folder state.Folder, order Order) (*stream.Conn, error) {
	conn, err := folder.Dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("reaching the run's supervisor: %w", err)
	}
	supervisor := &stream.Conn{ReadWriteCloser: conn}
	if err := supervisor.Send(stream.Value(stream.Request, order)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return supervisor, nil
}

// Tell gives a supervisor an order, and waits until it has been carried out.
func Tell(ctx context.Context, folder state.Folder, order Order) error {
	supervisor, err := Send(ctx, folder, order)
	if err != nil {
		return err
	}
	defer supervisor.Close()
	defer context.AfterFunc(ctx, func() { _ = supervisor.Close() })()
	reply, err := stream.Read(supervisor)
	if err == nil && reply.Kind == stream.Stderr {
		err = errors.New(strings.TrimSpace(strings.TrimPrefix(string(reply.Data), "imgtool:")))
	}
	return err
}
