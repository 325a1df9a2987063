package launches

import (
	"context"
	"fmt"
	"strings"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify/internal/check"
)

// control launches the image with no mask. It also shows that a command's output reaches us, which
// the masked launches rely on.
func (l launcher) control(ctx context.Context) (check.Result, error) {
	const name = "launch-control"
	got, err := l.run(ctx, engine.Launch{}, "git", "--version")
	if err != nil {
		return check.Result{}, err
	}
	if got.code == 0 && strings.Contains(got.stdout, "git version ") {
		return check.Passed(name, "with no mask the image starts and runs git"), nil
	}
	if refusal, refused := launch.ParseRefusal(got.stderr); refused {
		return check.Failed(name, fmt.Sprintf("with no mask the launch is refused by the check %s: %s", refusal.Check, refusal.Reason), refusal.Remedy), nil
	}
	return check.Failed(name, "with no mask git --version ends with "+got.String(), hardenRemedy), nil
}

// pushArguments need no repository: the shim denies an explicit destination at once.
var pushArguments = []string{"push", "/deny-gate-no-such-remote", "HEAD:refs/heads/main"}

// pushToMain checks that a push to main is denied. where starts the reason.
func (l launcher) pushToMain(ctx context.Context, name, where string) check.Result {
	got, err := l.run(ctx, engine.Launch{}, append([]string{"git"}, pushArguments...)...)
	// An image's own entrypoint may redirect the message, and need not pass the exit code on.
	denied := strings.Contains(got.stderr+got.stdout, string(policy.PushProtected))
	switch {
	case err != nil:
		return notLaunched(name, err)
	case denied && (got.code == gate.ExitDenied || len(l.entrypoint) > 1):
		return check.Passed(name, "%sa push to main exits %d under the rule %s", where, got.code, policy.PushProtected)
	}
	return check.Failed(name, fmt.Sprintf("%sa push to main must exit %d under the rule %s, but ends with %s", where, gate.ExitDenied, policy.PushProtected, got), hardenRemedy)
}
