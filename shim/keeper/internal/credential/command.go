package credential

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/excerpt"
	"github.com/imgtool/imgtool/shim/secretfile"
)

// commandLifetime is how long a command's output is used. Token helpers hand out a cached token
// until a few minutes before it expires.
const commandLifetime = time.Minute

// newCommand returns a function that runs the command. Its errors leave out the command's
// arguments and messages, which may hold a secret that the keeper doesn't know.
func newCommand(argv []string) (func(context.Context) (string, time.Time, error), error) {
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return nil, fmt.Errorf("the credential's command: %w", err)
	}
	return func(ctx context.Context) (string, time.Time, error) {
		var out excerpt.Buffer
		cmd := exec.CommandContext(ctx, program, argv[1:]...)
		// The current folder may be the agent's workspace, from which many programs load code.
		cmd.Dir, cmd.Stdout, cmd.WaitDelay = "/", &out, time.Second
		if err := cmd.Run(); ctx.Err() != nil {
			return "", time.Time{}, fmt.Errorf("the credential's command %s did not end in time", argv[0])
		} else if err != nil {
			return "", time.Time{}, fmt.Errorf("the credential's command %s failed (%w); run it by hand to see why", argv[0], err)
		}
		secret := secretfile.Clean(out.String())
		return secret, time.Now().Add(commandLifetime), check(secret, "command output")
	}, nil
}
