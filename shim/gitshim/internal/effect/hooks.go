package effect

import (
	"context"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
)

const noVerify = "--no-verify"

func (r *reader) readHooks(ctx context.Context, verb string, args []string, p cmdline.Parsed) error {
	switch verb {
	case "am", "commit", "merge", "pull", "push", "rebase":
		if !skipsHooks(verb, args, p) {
			return r.readHooksPath(ctx)
		}
	case "bisect", "bisect--helper", "config", "for-each-repo", "hook", "rev-parse", "submodule", "submodule--helper":
		return nil // their arguments are data, or another command's
	default:
		if !hasNoVerify(verb, args, p) {
			return nil
		}
	}
	r.Action.SkipsHooks = noVerify
	r.note("option", noVerify)
	return nil
}

func skipsHooks(verb string, args []string, p cmdline.Parsed) bool {
	isSkip := func(o cmdline.Option) bool { return o.Name == "verify" && o.Negated }
	if len(p.Unknown) == 0 {
		last, _ := p.Last("verify")
		return isSkip(last)
	}
	// After an unknown option any word could be an option or a value, so each is read by itself.
	return slices.ContainsFunc(args, func(arg string) bool {
		return slices.ContainsFunc(cmdline.Parse(verb, []string{arg}).Options, isSkip)
	})
}

// hasNoVerify reports whether --no-verify is given to a verb that, as far as the shim knows, has no
// hooks to skip. Where there is no table, the word may be the value of an option before it.
func hasNoVerify(verb string, args []string, p cmdline.Parsed) bool {
	if cmdline.HasTable(verb) {
		return slices.Contains(p.Unknown, noVerify)
	}
	for i, arg := range args {
		if arg == "--" || arg == "--end-of-options" {
			break
		}
		if arg == noVerify && (i == 0 || !strings.HasPrefix(args[i-1], "-") || strings.Contains(args[i-1], "=")) {
			return true
		}
	}
	return false
}

func (r *reader) readHooksPath(ctx context.Context) error {
	if !r.maySetHooksPath() {
		return nil
	}
	if err := r.loadConfig(ctx); err != nil {
		return err
	}
	for _, s := range r.config {
		if s.Scope == "command" && s.Key == "core.hookspath" {
			r.Action.SkipsHooks = "core.hooksPath=" + s.Value
			r.note("setting for this command", r.Action.SkipsHooks)
		}
	}
	return nil
}

// maySetHooksPath reports whether the command's options or variables could set core.hooksPath. It
// spares most commands a call of git.
func (r *reader) maySetHooksPath() bool {
	settings := r.git.Command.GlobalWords("-C", "--git-dir", "--work-tree")
	for _, variable := range r.git.Env {
		if strings.HasPrefix(variable, "GIT_CONFIG_KEY_") || strings.HasPrefix(variable, "GIT_CONFIG_PARAMETERS=") {
			settings = append(settings, variable)
		}
	}
	text := strings.ToLower(strings.Join(settings, " "))
	return strings.Contains(text, "hookspath") || strings.Contains(text, "include")
}
