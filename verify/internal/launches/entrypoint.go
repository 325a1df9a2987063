package launches

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/verify/internal/check"
)

// entrypointTimeout is how long the image's own entrypoint may take to run a command. An
// application's never does.
const entrypointTimeout = 20 * time.Second

// selfTestOutput is part of what the shim prints under gate.SelfTestFlag, in every release.
const selfTestOutput = " git push origin HEAD:refs/heads/main\n"

// asItStarts checks git where the command gets it: behind the image's own entrypoint, and in each
// shell that is started there.
func (l launcher) asItStarts(ctx context.Context, entrypoint []string) []check.Result {
	if len(entrypoint) <= len(l.entrypoint) || l.entrypoint == nil {
		return l.shells(ctx)
	}
	const name = "launch-entrypoint"
	own := l
	own.entrypoint = entrypoint
	got, runs := own.runsCommand(ctx)
	if !runs && isShellOption(entrypoint[len(entrypoint)-1]) {
		own.joins = true
		got, runs = own.runsCommand(ctx)
	}
	if runs {
		result := own.pushToMain(ctx, name, "behind the image's own entrypoint, ")
		if result.Status == check.Fail {
			result.Remedy = "have it start the command as " + gate.Entrypoint + " " + gate.RecheckFlag +
				" COMMAND; imgtool harden does that where it can"
		}
		return append([]check.Result{result}, own.shells(ctx)...)
	}
	result := check.Warned(name, "the image's own entrypoint ran no command, so the git that it would pass on is unknown: "+got,
		"if it is the application, move it to CMD; otherwise have it work as the image's user and with no network")
	if refusal, refused := launch.ParseRefusal(got); refused {
		result = check.Failed(name, fmt.Sprintf("behind the image's own entrypoint the check %s refuses the launch: %s", refusal.Check, refusal.Reason), refusal.Remedy)
	}
	return append([]check.Result{result}, l.shells(ctx)...)
}

// isShellOption matches -c and its like, after which a shell takes the command as one argument.
func isShellOption(arg string) bool {
	return strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "--") && strings.Contains(arg, "c")
}

// runsCommand tells whether the entrypoint starts a command, and if not, what it does.
func (l launcher) runsCommand(ctx context.Context) (instead string, runs bool) {
	ctx, cancel := context.WithTimeout(ctx, entrypointTimeout)
	defer cancel()
	got, err := l.run(ctx, engine.Launch{}, gate.Shim, gate.SelfTestFlag)
	_, refused := launch.ParseRefusal(got.stderr)
	switch {
	case strings.Contains(got.stdout, selfTestOutput):
		return "", true
	case ctx.Err() != nil:
		return fmt.Sprintf("it was still running after %v", entrypointTimeout), false
	case err != nil:
		return err.Error(), false
	case refused:
		return got.stderr, false
	}
	return "it ended with " + got.String(), false
}
