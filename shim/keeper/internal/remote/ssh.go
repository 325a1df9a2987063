package remote

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/excerpt"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// sshTransport runs a service anew for each request. A request over HTTP repeats all that the
// server needs to know, so a fresh server answers it and ends at the end of its input.
type sshTransport struct {
	*sshPool
	// noShell is set once the server has refused a command that starts with a variable.
	noShell atomic.Bool
}

func newSSH(r *Remote, repository policyfile.Repository) (*sshTransport, error) {
	pool, err := newSSHPool(r, repository)
	return &sshTransport{sshPool: pool}, err
}

// command is a program that runs upstream. Reading it reads its output.
type command struct {
	*bufio.Reader
	stdin  io.WriteCloser
	stderr excerpt.Buffer
	finish func()
}

func (c *command) Close() error {
	_ = c.stdin.Close()
	c.finish()
	return nil
}

// start returns once the program has begun to answer.
func (t *sshTransport) start(ctx context.Context, program, argument, protocol string) (*command, error) {
	line := strings.TrimSpace(program + " '" + strings.ReplaceAll(t.remote.address.Path, "'", `'\''`) + "' " + argument)
	c, usedShell, err := t.run(ctx, line, protocol, !t.noShell.Load())
	if err != nil && usedShell {
		if c, _, err = t.run(ctx, line, protocol, false); err == nil {
			t.noShell.Store(true)
		}
	}
	return c, err
}

func (t *sshTransport) run(ctx context.Context, line, protocol string, mayUseShell bool) (c *command, usedShell bool, err error) {
	client, session, err := t.session(ctx)
	if err != nil {
		return nil, false, err
	}
	abort := func() { _ = client.Close() }
	stop := context.AfterFunc(ctx, abort)
	// A plain sshd drops the variable, and without version 2 symbolic refs can't be seen.
	if protocol == Version2 && session.Setenv("GIT_PROTOCOL", Version2) != nil && mayUseShell {
		line, usedShell = "GIT_PROTOCOL="+Version2+" "+line, true
	}
	c = &command{}
	session.Stderr = &c.stderr
	// The pipes fail only once a session has started.
	stdout, _ := session.StdoutPipe()
	c.stdin, _ = session.StdinPipe()
	c.Reader = bufio.NewReader(stdout)
	c.finish = func() {
		stop()
		// The connection is used again only after the program has ended.
		overdue := time.AfterFunc(time.Second, abort)
		_ = session.Wait()
		_ = session.Close()
		if overdue.Stop() {
			t.release(client)
		}
	}
	if err = session.Start(line); err == nil {
		if _, err = c.Peek(1); err != nil {
			_ = session.Wait()
			err = errors.New(cmp.Or(c.stderr.String(), "it ended without a word"))
		}
	}
	if err != nil {
		stop()
		abort()
		return nil, usedShell, fmt.Errorf("%s answers: %w", t.remote.URL, err)
	}
	return c, usedShell, nil
}

func (t *sshTransport) Advertise(ctx context.Context, service, protocol string) (io.ReadCloser, error) {
	c, err := t.start(ctx, service, "", protocol)
	if err != nil {
		return nil, err
	}
	// A flush says that nothing is wanted, so the output ends after the advertisement.
	_, _ = io.WriteString(c.stdin, pkt.Flush)
	_ = c.stdin.Close()
	return c, nil
}

func (t *sshTransport) Call(ctx context.Context, service, protocol string, request io.Reader) (io.ReadCloser, error) {
	c, err := t.start(ctx, service, "", protocol)
	if err != nil {
		return nil, err
	}
	if err = pkt.NewReader(c).Lines(func(string) error { return nil }); err == nil {
		// EOF means that the server has stopped reading, and its answer says why.
		if _, err = io.Copy(c.stdin, request); err == nil || errors.Is(err, io.EOF) {
			_ = c.stdin.Close()
			return c, nil
		}
	}
	_ = c.Close()
	return nil, fmt.Errorf("talking to %s: %w", t.remote.URL, err)
}

// LFS gets the LFS server's URL and header from git-lfs-authenticate, as git-lfs itself does.
func (t *sshTransport) LFS(ctx context.Context, operation string) (*url.URL, http.Header, error) {
	c, err := t.start(ctx, "git-lfs-authenticate", operation, "")
	if err != nil {
		return nil, nil, fmt.Errorf("asking for the LFS server: %w", err)
	}
	defer c.Close()
	var answer struct {
		Href   string
		Header map[string]string
	}
	decodeErr := json.NewDecoder(io.LimitReader(c, 64<<10)).Decode(&answer)
	endpoint, err := url.Parse(answer.Href)
	if decodeErr != nil || err != nil || endpoint.Host == "" {
		return nil, nil, fmt.Errorf("git-lfs-authenticate at %s names no LFS server", t.remote.URL)
	}
	header := http.Header{}
	for name, value := range answer.Header {
		header.Set(name, value)
		t.remote.Secrets.Add(value[strings.LastIndexByte(value, ' ')+1:])
	}
	return endpoint, header, nil
}
