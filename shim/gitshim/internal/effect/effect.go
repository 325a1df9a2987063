// Package effect finds out what a git command would really do, as an action for the policy to
// decide on. It queries the real git only where the command line doesn't tell whether a rule
// applies.
package effect

import (
	"context"
	"io"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
	"github.com/imgtool/imgtool/shim/policy"
)

// Effect is what a command would do.
type Effect struct {
	// Verb is the verb that runs once aliases are expanded.
	Verb   string
	Action policy.Action
	// Facts are what Action rests on, in the order in which they were found.
	Facts []Fact
	// RunsCommands is set where git would start commands of the user's, which may call git.
	RunsCommands bool
	// Input is set where the effect depends on standard input. Git must read it in its place.
	Input *Input
}

// Fact is one thing that was found out.
type Fact struct{ Name, Value string }

// Read returns the effect of git's command. A *realgit.Failure is git's own refusal of the command.
func Read(ctx context.Context, p policy.Policy, git realgit.Git, stdin io.Reader) (*Effect, error) {
	r := &reader{Effect: &Effect{}, policy: p, git: git, stdin: stdin}
	runs, err := r.resolveVerb(ctx)
	if runs && err == nil {
		err = r.readVerb(ctx)
	}
	// The shim reaches nested commands through the exec path, which it can't take out of an alias.
	fromAliases := cmdline.Command{Globals: r.git.Command.Globals[len(git.Command.Globals):]}
	if _, given := fromAliases.Global("--exec-path"); given && r.RunsCommands {
		r.doubt("give --exec-path on the command line", "an alias that sets --exec-path")
	}
	return r.Effect, err
}

// reader gathers the effect of git.Command, which it rewrites as it expands aliases.
type reader struct {
	*Effect
	policy policy.Policy
	git    realgit.Git
	stdin  io.Reader
	config realgit.Config
	// repo is known once a destructive verb has needed it.
	repo realgit.Repository
}

func (r *reader) note(name, value string) { r.Facts = append(r.Facts, Fact{name, value}) }

// doubt records what could not be established, which denies the command, and what to do instead.
func (r *reader) doubt(instead, what string) {
	r.Action.Doubt, r.Action.Instead = what, instead
	r.note("not established", what)
}

// denied reports whether the action is already denied, so that no more facts are needed.
func (r *reader) denied() bool { return r.policy.Decide(r.Action) != nil }

func (r *reader) loadConfig(ctx context.Context) (err error) {
	if r.config == nil {
		r.config, err = r.git.Config(ctx)
	}
	return err
}

func (r *reader) readVerb(ctx context.Context) error {
	verb, args := r.git.Command.Verb, r.git.Command.Args
	if len(args) > 0 && (verb == "stash" || verb == "reflog" || verb == "maintenance") {
		verb, args = verb+" "+args[0], args[1:]
	}
	if len(args) > 0 && args[0] == "--help" || len(args) == 1 && strings.HasPrefix(args[0], "--git-completion-helper") {
		return nil
	}
	parsed := cmdline.Parse(verb, args)
	if parsed.Help && (cmdline.HasTable(verb) || len(args) == 1) {
		return nil
	}
	if err := r.readHooks(ctx, verb, args, parsed); err != nil || r.denied() {
		return err
	}
	if r.runsCommands(verb, args, parsed) {
		r.RunsCommands = true
		r.readDashed(nestedCommands(verb, args, parsed)...)
	}

	switch verb {
	case "push", "send-pack":
		return r.readPush(ctx, verb, parsed)
	case "subtree":
		return r.readSubtree(ctx, args, parsed)
	case "http-push":
		r.doubt("use git push", "a push by WebDAV")
		return nil
	}
	return r.readDamage(ctx, verb, args, parsed)
}

// readUnknown judges a command with options that no table has. If git rejects the option, the
// command is harmless. An option that git knows could mean anything, so it is denied.
func (r *reader) readUnknown(ctx context.Context, verb string, unknown []string) {
	if r.git.Rejects(ctx, verb, unknown[0]) {
		r.note("refused by git", unknown[0])
	} else {
		r.doubt("leave the option out", "the shim does not know the option "+unknown[0])
	}
}
