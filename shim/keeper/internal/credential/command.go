package credential

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/excerpt"
	"github.com/imgtool/imgtool/shim/secretfile"
)

// commandLifetime is how long a command's output is used. Token helpers hand out a cached token
// until a few minutes before it expires.
const commandLifetime = time.Minute

// newCommand returns the cache of a command's output. Its errors leave out the command's arguments
// and messages, which may hold a secret that the keeper doesn't know.
func newCommand(argv []string) (*cache, error) {
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return nil, fmt.Errorf("the credential's command: %w", err)
	}
	return &cache{renew: func(ctx context.Context) (string, time.Time, error) {
		var out excerpt.Buffer
		cmd := exec.CommandContext(ctx, program, argv[1:]...)
		// The current folder may be the agent's workspace, from which many programs load code.
		cmd.Dir, cmd.Stdout, cmd.WaitDelay = "/", &out, time.Second
		// ErrWaitDelay is a success that has left a daemon behind, as password managers do.
		if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return "", time.Time{}, fmt.Errorf("the credential's command %s failed (%w); "+
				"run it by hand to see why", argv[0], err)
		}
		secret := secretfile.Clean(out.String())
		return secret, now().Add(commandLifetime), check(secret, "command output")
	}}, nil
}
