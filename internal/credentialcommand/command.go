// Package credentialcommand runs the command that a policy names as a credential's source.
package credentialcommand

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"
)

// Run runs the command, whose program is at that path, and writes the secret to out. Its error leaves out
// the command's arguments and messages, which may hold a secret too.
func Run(ctx context.Context, program string, argv []string, out io.Writer) error {
	cmd := exec.CommandContext(ctx, program, argv[1:]...)
	// The current folder may be the agent's workspace, from which many programs load code.
	cmd.Dir, cmd.Stdout, cmd.WaitDelay = "/", out, time.Second
	// ErrWaitDelay is a success that has left a daemon behind, as password managers do.
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("the credential's command %s failed (%w); run it by hand to see why", argv[0], err)
	}
	return nil
}
