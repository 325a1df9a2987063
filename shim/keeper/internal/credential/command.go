package credential

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/imgtool/imgtool/internal/credentialcommand"
	"github.com/imgtool/imgtool/shim/keeper/internal/excerpt"
	"github.com/imgtool/imgtool/shim/secretfile"
)

// commandLifetime is how long a command's output is used. Token helpers hand out a cached token
// until a few minutes before it expires.
const commandLifetime = time.Minute

// newCommand returns the cache of a command's output.
func newCommand(argv []string) (*cache, error) {
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return nil, fmt.Errorf("the credential's command: %w", err)
	}
	return &cache{renew: func(ctx context.Context) (string, time.Time, error) {
		var out excerpt.Buffer
		if err := credentialcommand.Run(ctx, program, argv, &out); err != nil {
			return "", time.Time{}, err
		}
		secret := secretfile.Clean(out.String())
		return secret, now().Add(commandLifetime), check(secret, "command output")
	}}, nil
}
