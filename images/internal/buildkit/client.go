// Package buildkit reaches a BuildKit, the user's or a private one that it starts, and has it
// solve LLB.
package buildkit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/buildkit/client"
	_ "github.com/moby/buildkit/client/connhelper/dockercontainer" // docker-container://
	_ "github.com/moby/buildkit/client/connhelper/kubepod"         // kube-pod://
	_ "github.com/moby/buildkit/client/connhelper/podmancontainer" // podman-container://
	_ "github.com/moby/buildkit/client/connhelper/ssh"             // ssh://
	"google.golang.org/grpc/status"
)

// Target says which BuildKit to use. Without an address it is a private one.
type Target struct {
	Address string
	// CACert, Cert and Key are PEM files for TLS, and ServerName the name on the server's
	// certificate.
	CACert, Cert, Key, ServerName string
}

// Client is a connection to a BuildKit.
type Client struct {
	client *client.Client
	daemon *daemon
}

const dialTimeout = 30 * time.Second

// Check refuses a target that can't work, without connecting to it.
func (t Target) Check() error {
	schemes := []string{"unix", "tcp", "docker-container", "podman-container", "kube-pod", "ssh"}
	scheme, _, _ := strings.Cut(t.Address, "://")
	switch {
	case t.Address != "" && !slices.Contains(schemes, scheme):
		return fmt.Errorf("%q is no BuildKit address; start it with %s://", t.Address, strings.Join(schemes, "://, "))
	case (t.Cert == "") != (t.Key == ""):
		return errors.New("--tlscert and --tlskey go together; give both")
	case t.Address == "" && t != Target{}:
		return errors.New("the TLS flags are for a remote BuildKit; name it with --buildkit")
	}
	return nil
}

// Connect connects to the target. A private daemon keeps its cache in dir, and ends at Close.
func Connect(ctx context.Context, target Target, dir string, progress io.Writer) (*Client, error) {
	c := &Client{}
	if target.Address == "" {
		var err error
		if c.daemon, err = startDaemon(ctx, dir, progress); err != nil {
			return nil, err
		}
		target.Address = "unix://" + c.daemon.socket()
	}
	if err := c.dial(ctx, target); err != nil {
		c.Close()
		reason := dialReason(err)
		return nil, fmt.Errorf("reaching BuildKit at %s: %s; %s, or leave out --buildkit and BUILDKIT_HOST to use a private one", target.Address, reason, target.remedy(reason))
	}
	return c, nil
}

func (c *Client) dial(ctx context.Context, target Target) (err error) {
	if c.client, err = client.New(ctx, target.Address, target.tls()...); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	_, err = c.client.Info(ctx)
	return err
}

func (t Target) tls() []client.ClientOpt {
	if t == (Target{Address: t.Address}) {
		return nil
	}
	name := t.ServerName
	if address, err := url.Parse(t.Address); name == "" && err == nil {
		name = address.Hostname()
	}
	options := []client.ClientOpt{client.WithServerConfigSystem(name)}
	if t.CACert != "" {
		options[0] = client.WithServerConfig(name, t.CACert)
	}
	if t.Cert != "" {
		options = append(options, client.WithCredentials(t.Cert, t.Key))
	}
	return options
}

// dialReason returns why a connection failed, without the wrapping that gRPC and the connection
// helpers add.
func dialReason(err error) string {
	reason := status.Convert(cause(err)).Message()
	if inner, err := strconv.Unquote(strings.TrimPrefix(reason, "connection error: desc = ")); err == nil {
		reason = inner
	}
	if _, stderr, _ := strings.Cut(reason, "stderr="); strings.TrimSpace(stderr) != "" {
		return lastLine(stderr)
	}
	return strings.TrimPrefix(reason, "transport: Error while dialing: ")
}

func (t Target) remedy(reason string) string {
	switch scheme, _, _ := strings.Cut(t.Address, "://"); {
	case strings.Contains(reason, exec.ErrNotFound.Error()):
		return "install that program"
	case scheme == "tcp":
		return "check that it runs and that --tlscacert, --tlscert and --tlskey are what it expects"
	case scheme == "unix":
		return "check that it runs and that you may open its socket"
	}
	return "check that it runs and that buildctl is on its PATH"
}

// cause returns the gRPC error inside err, whose message has no code in front, or else err.
func cause(err error) error {
	var inner interface {
		error
		GRPCStatus() *status.Status
	}
	if errors.As(err, &inner) {
		return inner
	}
	return err
}

// Close ends the connection, and the daemon if it is private.
func (c *Client) Close() {
	if c.client != nil {
		_ = c.client.Close() // nothing is in flight
	}
	if c.daemon != nil {
		c.daemon.stop()
	}
}
