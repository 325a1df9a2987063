package effect

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
)

// Verb returns the verb that git's command runs once aliases are expanded.
func Verb(ctx context.Context, git realgit.Git) string {
	r := &reader{Effect: &Effect{}, git: git}
	if runs, err := r.resolveVerb(ctx); !runs || err != nil {
		return ""
	}
	return r.Verb
}

// resolveVerb finds the verb that runs, in git's order: a builtin, a program git-VERB, an alias,
// autocorrect. It reports whether a verb is left whose arguments can be read.
func (r *reader) resolveVerb(ctx context.Context) (bool, error) {
	var seen []string
	for {
		c := r.git.Command
		r.Verb = c.Verb
		switch {
		case c.Unknown != "":
			r.readUnknown(ctx, "", []string{c.Unknown})
			return false, nil
		case c.Verb == "", slices.Contains(seen, c.Verb): // git reports the loop
			return false, nil
		case cmdline.IsBuiltin(c.Verb):
			return true, nil
		}
		if found, err := r.findProgram(ctx); found || err != nil {
			return found, err
		}
		if rewritten, err := r.rewriteVerb(ctx, len(seen) == 0); !rewritten || err != nil {
			return false, err
		}
		seen = append(seen, c.Verb)
	}
}

func (r *reader) findProgram(ctx context.Context) (bool, error) {
	program, err := r.git.Program(ctx, r.Verb)
	if program == "" || err != nil {
		return false, err
	}
	r.note("program", program)
	own, err := r.git.OwnExecPath(ctx)
	// Wherever they are installed, git-lfs is no command of the user's, and git-subtree refuses to
	// run with the shim ahead of git on PATH.
	r.RunsCommands = filepath.Dir(program) != own && r.Verb != "lfs" && r.Verb != "subtree"
	return true, err
}

// rewriteVerb applies an alias, or autocorrect to the verb that was typed.
func (r *reader) rewriteVerb(ctx context.Context, typed bool) (bool, error) {
	if err := r.loadConfig(ctx); err != nil {
		return false, err
	}
	if alias, found := r.config.Alias(r.Verb); found {
		r.note("alias", r.Verb+" = "+alias)
		r.RunsCommands = strings.HasPrefix(alias, "!")
		if r.RunsCommands {
			r.readDashed(alias[1:])
			return false, nil
		}
		expanded := r.git.Command.Expand(alias)
		if len(expanded.Globals) > len(r.git.Command.Globals) {
			r.config = nil
		}
		r.git.Command = expanded
		return true, nil
	}
	if typed && r.autocorrects() {
		if verb, found := r.git.Correction(ctx, r.Verb); found {
			r.note("autocorrect", r.Verb+" = "+verb)
			r.git.Command.Verb = verb
			return true, nil
		}
	}
	// Git should now say that there is no such verb. If it runs something after all, that finds the
	// shim.
	r.RunsCommands = true
	return false, nil
}

func (r *reader) autocorrects() bool {
	mode, _ := r.config.Get("help.autocorrect")
	if mode == "prompt" {
		return term.IsTerminal(0) && term.IsTerminal(2)
	}
	return !realgit.IsOff(mode) && mode != "never" && mode != "show"
}

// runsCommands reports whether one of git's own verbs is asked to run commands of the user's.
func (r *reader) runsCommands(verb string, args []string, p cmdline.Parsed) bool {
	switch verb {
	case "for-each-repo", "hook", "filter-branch":
		return true
	case "difftool", "diff": // difftool hands its --extcmd to a git diff
		return verb == "difftool" || r.git.Getenv("GIT_DIFFTOOL_EXTCMD") != ""
	case "rebase": // the list of steps may hold exec lines, and outlasts a stop
		return p.On("exec", "interactive", "continue", "skip") || len(p.Unknown) > 0
	case "pull":
		mode, _ := p.Last("rebase")
		return mode.Value == "i" || mode.Value == "interactive"
	case "submodule", "submodule--helper":
		return subcommand(args) == "foreach"
	case "bisect", "bisect--helper":
		return subcommand(args) == "run" || slices.Contains(args, "--bisect-run")
	}
	return false
}

// subcommand returns the first argument that is not an option. It suits only verbs whose options
// before the subcommand take no values.
func subcommand(args []string) string {
	if i := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") }); i >= 0 {
		return args[i]
	}
	return ""
}
