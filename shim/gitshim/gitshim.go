// Package gitshim is the git that comes before the real one on PATH. It judges what a command would
// do, and either denies it or execs the real git.
package gitshim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/gitshim/internal/effect"
	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
	"github.com/imgtool/imgtool/shim/internal/denial"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policy"
)

// exitNoGit is what a shell gives for a command that it can't find.
const exitNoGit = 127

// Main runs the shim on its whole command line. It returns an exit code only if it has not exec'd
// the real git.
func Main(argv []string) int {
	ctx := context.Background()
	args := argv[1:]
	// Called as git-VERB, git runs that verb.
	if verb, dashed := strings.CutPrefix(filepath.Base(argv[0]), "git-"); dashed {
		args = append([]string{verb}, args...)
	}
	if len(args) > 0 && args[0] == explainFlag {
		return explainMain(ctx, args[1:])
	}
	command := cmdline.Split(args)
	p, err := policy.Load()
	if err != nil {
		action := policy.Action{Doubt: err.Error(), Instead: "have the image's owner repair its policy"}
		return deny(argv, command.Verb, *policy.Default().Decide(action))
	}
	if len(args) > 0 && args[0] == gate.SelfTestFlag {
		return selfTest(ctx, p)
	}
	s, err := newShim(p, argv, command)
	if err != nil {
		return printError(err, exitNoGit)
	}
	return s.judgeAndRun(ctx)
}

// shim is one call of git.
type shim struct {
	policy policy.Policy
	argv   []string
	git    realgit.Git
}

func newShim(p policy.Policy, argv []string, command cmdline.Command) (*shim, error) {
	var git, self syscall.Stat_t
	if err := syscall.Stat(p.Git.Real, &git); err != nil {
		return nil, fmt.Errorf("finding the real git at %s: %w; install git there, or set git.real in the policy", p.Git.Real, err)
	}
	if syscall.Stat(gate.Shim, &self) == nil && self.Dev == git.Dev && self.Ino == git.Ino {
		return nil, fmt.Errorf("%s is the shim itself; set git.real in the policy to the real git", p.Git.Real)
	}
	return &shim{
		policy: p, argv: argv,
		git: realgit.Git{Path: p.Git.Real, Env: withoutShimPath(os.Environ()), Command: command},
	}, nil
}

func (s *shim) judgeAndRun(ctx context.Context) int {
	e, err := effect.Read(ctx, s.policy, s.git, os.Stdin)
	if failure, refused := errors.AsType[*realgit.Failure](err); refused {
		// Git failed before it did anything, so its error is passed on. Running it again would be a
		// second attempt that nothing has judged.
		fmt.Fprint(os.Stderr, failure.Stderr)
		return failure.Code
	}
	if err != nil {
		e.Action.Doubt, e.Action.Instead = err.Error(), "remove that cause and run the command again"
	}
	if d := s.policy.Decide(e.Action); d != nil && !s.isGitsOwnCall(ctx) {
		return deny(s.argv, e.Verb, *d)
	}
	if e.Input != nil {
		return s.runWithInput(e)
	}
	return printError(s.execGit(ctx, e.RunsCommands), exitNoGit)
}

// deny records and prints a denial, and returns its exit code.
func deny(argv []string, verb string, d policy.Denial) int {
	// The record comes first, since a closed standard error ends the process. The denial stands
	// even if the record fails.
	_ = toolgap.Append(toolgap.Record{Kind: toolgap.KindGitDeny, Argv: argv, Rule: string(d.Rule.ID)})
	d.Target, d.Instead = printable(d.Target), oneline.Text(d.Instead)
	fmt.Fprintln(os.Stderr, "deny-gate:", denial.Sentence(printable(strings.TrimSpace("git "+verb)), d))
	return gate.ExitDenied
}

// printable redacts, shortens and escapes text from a command line, for one line of a terminal.
func printable(text string) string {
	const limit = 500
	if text = redact(text); len(text) > limit {
		text = text[:limit] + "..."
	}
	return oneline.Text(text)
}

func redact(text string) string { return toolgap.Redact([]string{text})[0] }

func printError(err error, code int) int {
	fmt.Fprintln(os.Stderr, "deny-gate:", printable(err.Error()))
	return code
}

// selfTest checks one denied and one allowed command, from command line to decision, without
// running git.
func selfTest(ctx context.Context, p policy.Policy) int {
	for _, test := range []struct{ want, command string }{{Deny, "push origin HEAD:refs/heads/main"}, {Allow, "status"}} {
		report, err := explain(ctx, p, realgit.Git{}, strings.Fields(test.command), nil)
		if err == nil && report.Decision != test.want {
			err = fmt.Errorf("got %s, want %s", report.Decision, test.want)
		}
		if err != nil {
			return printError(fmt.Errorf("self-test of git %s: %w", test.command, err), 1)
		}
		fmt.Println(report.Decision, "git", test.command)
	}
	return 0
}
