package remote

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/excerpt"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
)

// command is a program that runs upstream. Reading it reads its output.
type command struct {
	*bufio.Reader
	url      string
	stdin    io.WriteCloser
	stderr   excerpt.Buffer
	watchdog *watchdog
	// usedShell is set if the command line starts with a variable.
	usedShell bool
	// wait gives the program a second to end, frees its connection, and returns how it ended.
	wait func() error
}

// run starts a program.
func (p *sshPool) run(ctx context.Context, line, protocol string, mayUseShell bool) (*command, error) {
	w := newWatchdog(ctx, p.remote.maxSilence)
	w.add(1)
	defer w.add(-1)
	client, session, err := p.session(w.ctx)
	if err != nil {
		w.cancel(nil)
		return nil, err
	}
	stop := context.AfterFunc(w.ctx, func() { _ = client.Close() })
	c := &command{url: p.remote.URL, watchdog: w}
	// A plain sshd drops the variable, and without version 2 symbolic refs can't be seen.
	if protocol == Version2 && session.Setenv("GIT_PROTOCOL", Version2) != nil && mayUseShell {
		line, c.usedShell = "GIT_PROTOCOL="+Version2+" "+line, true
	}
	session.Stderr = &c.stderr
	// The pipes fail only once a session has started.
	stdout, _ := session.StdoutPipe()
	c.stdin, _ = session.StdinPipe()
	c.Reader = bufio.NewReader(w.response(stdout))
	if err := session.Start(line); err != nil {
		// Some servers refuse here what others refuse in their output, so it is reported as that.
		fmt.Fprint(&c.stderr, "it refuses the command")
		_ = client.Close()
	}
	c.wait = sync.OnceValue(func() error {
		defer w.cancel(nil)
		overdue := time.AfterFunc(time.Second, func() { w.cancel(nil) })
		_ = c.stdin.Close()
		err := session.Wait()
		_ = session.Close()
		// The connection is used again only after the program has ended.
		if overdue.Stop() && stop() {
			p.release(client)
		}
		return err
	})
	return c, nil
}

// send writes all of the program's input.
func (c *command) send(request io.Reader) error {
	c.watchdog.add(1)
	defer c.watchdog.add(-1)
	_, err := io.Copy(c.stdin, c.watchdog.request(request))
	// After an error the caller closes the command, which can't hang on a dead connection.
	if err == nil {
		_ = c.stdin.Close()
	}
	return orSilence(c.watchdog.ctx, err)
}

// awaitPacket waits for a git service's first packet. Any other output is a refusal: Gitea's starts
// with an empty line, and other servers print their reason there.
func (c *command) awaitPacket() error {
	start, err := c.Peek(len(pkt.Flush))
	if err == nil && strings.Trim(string(start), "0123456789abcdefABCDEF") == "" {
		if string(start) == pkt.Flush {
			return nil
		}
		if start, err = c.Peek(len("0000ERR ")); err == nil && !strings.HasSuffix(string(start), "ERR ") {
			return nil
		}
		_, _ = c.Discard(len("0000ERR "))
	}
	// Once the program has ended, the rest of its output is at hand.
	_ = c.wait()
	var output excerpt.Buffer
	_, _ = io.Copy(&output, c)
	return c.failure(output.String())
}

// failure ends the program, and returns an error with its output and its messages.
func (c *command) failure(output string) error {
	ended := c.wait()
	if err, silent := errors.AsType[silenceError](context.Cause(c.watchdog.ctx)); silent {
		return fmt.Errorf("waiting for %s: %w", c.url, err)
	}
	text := strings.TrimSpace(output + "\n" + c.stderr.String())
	if text == "" && ended != nil {
		text = ended.Error()
	}
	return fmt.Errorf("%s answers: %s", c.url, cmp.Or(text, "it ended without a word"))
}

func (c *command) Close() error {
	_ = c.wait()
	return nil
}
