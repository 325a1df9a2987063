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

// exitNotFound is the entrypoint's answer, like a shell's, to a command that the image lacks.
const exitNotFound = 127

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

// loginShell checks that git is the shim under bash -lc. It gives no result for an image without
// bash.
func (l launcher) loginShell(ctx context.Context) []check.Result {
	const name, found = "launch-login-shell", "this is the shim"
	const script = `echo "git is $(command -v git)"; [ "$(command -v git)" -ef ` + gate.Shim + ` ] && echo ` + found
	for _, bash := range []string{"bash", "/bin/bash"} {
		got, err := l.run(ctx, engine.Launch{}, bash, "-lc", script)
		if err == nil && got.code == exitNotFound && l.isMissing(ctx, bash) {
			continue
		}
		switch {
		case err != nil:
			return []check.Result{notLaunched(name, err)}
		case got.code == 0 && strings.Contains(got.stdout, found+"\n"):
			return []check.Result{check.Passed(name, "under bash -lc git is the shim")}
		}
		return []check.Result{check.Failed(name, "bash -lc does not find the shim: "+got.String(),
			"have /etc/profile read "+gate.Profile+", and let no later start-up file put another git first")}
	}
	return nil
}

// isMissing tells whether the image lacks that bash. Start-up files can end a bash with the same
// exit code.
func (l launcher) isMissing(ctx context.Context, bash string) bool {
	got, err := l.run(ctx, engine.Launch{}, bash, "--version")
	return err == nil && got.code == exitNotFound
}

// pushToMain checks that a push to main is denied. It needs no repository: the shim denies an
// explicit destination at once.
func (l launcher) pushToMain(ctx context.Context) check.Result {
	const name = "launch-push-denied"
	got, err := l.run(ctx, engine.Launch{}, "git", "push", "/deny-gate-no-such-remote", "HEAD:refs/heads/main")
	switch {
	case err != nil:
		return notLaunched(name, err)
	case got.code == gate.ExitDenied && strings.Contains(got.stderr, string(policy.PushProtected)):
		return check.Passed(name, "a push to main exits %d under the rule %s", got.code, policy.PushProtected)
	}
	return check.Failed(name, fmt.Sprintf("a push to main must exit %d under the rule %s, but ends with %s", gate.ExitDenied, policy.PushProtected, got), hardenRemedy)
}
