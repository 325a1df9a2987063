package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/imgtool/imgtool/run/internal/state"
)

// The argv[0] by which a process knows what it is.
const (
	DaemonProgram     = "imgtool-daemon"
	SupervisorProgram = "imgtool-supervisor"
)

// answerTimeout bounds the wait for a daemon that is starting, or hangs.
const answerTimeout = 20 * time.Second

// Status asks the daemon about itself. It waits for one that is starting.
func (c *Client) Status(ctx context.Context) (daemon Daemon, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		// A daemon writes its token before it listens.
		if conn, err := c.Folder.Dial(ctx); err == nil {
			_ = conn.Close()
			break
		}
		// A second look could find the lock of a daemon that another command has just started, and no socket yet.
		if !c.Folder.IsLocked() {
			return daemon, ErrDown
		}
	}
	err = c.Call(ctx, "GET /v1/daemon", nil, &daemon)
	return daemon, err
}

// Connect returns a client of a daemon that has answered. It starts one if none is running.
func Connect(ctx context.Context) (*Client, error) {
	c, err := NewClient()
	if err != nil {
		return nil, err
	}
	if _, err = c.Status(ctx); !errors.Is(err, ErrDown) {
		return c, err
	}
	if err := c.startDaemon(); err != nil {
		return nil, fmt.Errorf("starting the daemon: %w", err)
	}
	if _, err = c.Status(ctx); errors.Is(err, ErrDown) {
		err = fmt.Errorf("the daemon did not start; see %s", c.Folder.Path(state.Errors))
	}
	return c, err
}

// startDaemon hands the daemon its lock, so that of several clients only one starts it.
func (c *Client) startDaemon() error {
	lock, err := c.Folder.Lock()
	if errors.Is(err, state.ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	cmd, err := c.Folder.Command(DaemonProgram)
	if err != nil {
		return err
	}
	defer cmd.Stderr.(io.Closer).Close()
	// It gets none of this process's credentials, and keeps no folder busy.
	cmd.Dir, cmd.ExtraFiles = "/", []*os.File{lock}
	for _, name := range []string{"HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	return nil
}
