package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// sshTransport runs a service anew for each request. A request over HTTP repeats all that the
// server needs to know, so a fresh server answers it and ends at the end of its input.
type sshTransport struct {
	*sshPool
	// hasShell is nil until it is known whether the server takes a command that starts with a
	// variable. It never changes after that, so neither does the protocol's version.
	hasShell atomic.Pointer[bool]
}

func newSSH(r *Remote, repository policyfile.Repository) (*sshTransport, error) {
	pool, err := newSSHPool(r, repository)
	return &sshTransport{sshPool: pool}, err
}

// start returns once a service has begun to answer.
func (t *sshTransport) start(ctx context.Context, service, protocol string) (*command, error) {
	known := t.hasShell.Load()
	c, err := t.run(ctx, t.commandLine(service), protocol, known == nil || *known)
	if err != nil {
		return nil, err
	}
	err = c.awaitPacket()
	if known == nil && c.usedShell && !errors.As(err, new(silenceError)) {
		hasShell := err == nil
		if !hasShell {
			// A forge's command takes the variable for a program that it doesn't know.
			if c, err = t.run(ctx, t.commandLine(service), protocol, false); err != nil {
				return nil, err
			}
			err = c.awaitPacket()
		}
		if err == nil {
			t.hasShell.CompareAndSwap(nil, &hasShell)
		}
	}
	return c, err
}

func (t *sshTransport) commandLine(program string) string {
	return program + " '" + strings.ReplaceAll(t.remote.address.Path, "'", `'\''`) + "'"
}

func (t *sshTransport) Advertise(ctx context.Context, service, protocol string) (io.ReadCloser, error) {
	c, err := t.start(ctx, service, protocol)
	if err != nil {
		return nil, err
	}
	// A flush says that nothing is wanted, so the output ends after the advertisement.
	_, _ = io.WriteString(c.stdin, pkt.Flush)
	_ = c.stdin.Close()
	return c, nil
}

func (t *sshTransport) Call(ctx context.Context, service, protocol string, request io.Reader) (io.ReadCloser, error) {
	c, err := t.start(ctx, service, protocol)
	if err != nil {
		return nil, err
	}
	if pkt.NewReader(c).Lines(func(string) error { return nil }) != nil {
		return nil, c.failure("")
	}
	// EOF means that the server has stopped reading, and its answer says why.
	if err := c.send(request); err != nil && !errors.Is(err, io.EOF) {
		_ = c.Close()
		return nil, fmt.Errorf("talking to %s: %w", t.remote.URL, err)
	}
	// Only a missing answer is a failure: upload-pack also ends with an error after each round of
	// a negotiation, since its input ends there.
	if _, err := c.Peek(1); err != nil && c.wait() != nil {
		return nil, c.failure("")
	}
	return c, nil
}

// LFS gets the LFS server's URL and header from git-lfs-authenticate, as git-lfs itself does.
func (t *sshTransport) LFS(ctx context.Context, operation string) (*url.URL, http.Header, error) {
	c, err := t.run(ctx, t.commandLine("git-lfs-authenticate")+" "+operation, "", false)
	if err != nil {
		return nil, nil, fmt.Errorf("asking for the LFS server: %w", err)
	}
	defer c.Close()
	var answer struct {
		Href   string
		Header map[string]string
	}
	if json.NewDecoder(io.LimitReader(c, 64<<10)).Decode(&answer) != nil {
		// The output is left out, since it may hold a token that the keeper doesn't know.
		return nil, nil, fmt.Errorf("asking for the LFS server: %w", c.failure(""))
	}
	endpoint, err := url.Parse(answer.Href)
	if err != nil || endpoint.Host == "" {
		return nil, nil, fmt.Errorf("git-lfs-authenticate at %s names no LFS server", t.remote.URL)
	}
	header := http.Header{}
	for name, value := range answer.Header {
		header.Set(name, value)
		t.remote.Secrets.Add(value[strings.LastIndexByte(value, ' ')+1:])
	}
	return endpoint, header, nil
}
