package effect

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
	"github.com/imgtool/imgtool/shim/policy"
)

// risk is the damage that a command line may do.
type risk struct {
	// rule is empty where the command is harmless.
	rule policy.RuleID
	// confirm, if set, queries git for whether the damage would really happen. It is called only
	// outside the workspaces.
	confirm func(context.Context) (bool, error)
}

func riskIf(certain bool, rule policy.RuleID) risk {
	if certain {
		return risk{rule: rule}
	}
	return risk{}
}

func (r *reader) readDamage(ctx context.Context, verb string, args []string, p cmdline.Parsed) error {
	if prefix, _ := p.Last("prefix"); verb == "checkout-index" && prefix.Value != "" && len(p.Unknown) == 0 {
		return r.readExport(ctx, prefix.Value, p)
	}
	damage, destructive := r.riskOf(verb, args, p)
	unsure := destructive && cmdline.HasTable(verb) && len(p.Unknown) > 0
	if damage.rule == "" && !unsure {
		return nil
	}
	places, err := r.places(ctx, damage.rule)
	if errors.Is(err, realgit.ErrNoRepository) {
		r.note("repository", "none")
		return nil
	}
	if err != nil {
		return err
	}
	r.Action.Places = r.outside(places)
	if len(r.Action.Places) == 0 {
		r.note("inside a workspace", "destructive verbs work here")
		return nil
	}
	if unsure {
		r.readUnknown(ctx, verb, p.Unknown)
		if damage.confirm != nil {
			return nil
		}
	}
	if damage.confirm != nil {
		if confirmed, err := damage.confirm(ctx); !confirmed || err != nil {
			return err
		}
	}
	r.Action.Damage = damage.rule
	return nil
}

// riskOf returns a command's risk, and whether its verb can be destructive at all.
func (r *reader) riskOf(verb string, args []string, p cmdline.Parsed) (damage risk, destructive bool) {
	switch verb {
	case "reset":
		mode, _ := p.Last("mixed", "soft", "hard", "merge", "keep")
		damage = riskIf(mode.Name == "hard" && !mode.Negated, policy.ResetHard)
	case "read-tree":
		damage = riskIf(p.On("reset") && p.On("u") && !p.On("dry-run"), policy.ResetHard)
	case "clean":
		damage = r.clean(p)
	case "checkout":
		damage = r.checkout(p)
	case "switch":
		damage = riskIf(p.On("force", "discard-changes"), policy.CheckoutForce)
	case "checkout-index":
		damage = riskIf(overwritesFromIndex(p), policy.CheckoutPaths)
	case "submodule", "submodule--helper":
		damage = riskIf(subcommand(args) == "update" && slices.ContainsFunc(args, isForce), policy.CheckoutForce)
	case "restore":
		damage = riskIf(len(p.Operands) > 0 || p.On("patch", "pathspec-from-file"), policy.Restore)
	case "stash drop":
		damage = risk{rule: policy.StashDrop}
	case "stash clear":
		damage = risk{rule: policy.StashClear}
	case "reflog delete", "reflog drop":
		damage = riskIf(!p.On("dry-run") && slices.ContainsFunc(args, reachesStash), policy.StashDrop)
	case "gc", "maintenance run", "prune", "reflog expire", "repack":
		damage = r.pruning(verb, p)
	case "update-ref":
		damage = r.updateRef(p)
	case "branch":
		damage = r.branch(p)
	default:
		return risk{}, false
	}
	return damage, true
}

func isForce(arg string) bool {
	return slices.Contains([]string{"-f", "--fo", "--for", "--forc", "--force"}, arg)
}

func reachesStash(arg string) bool {
	ref, _, _ := strings.Cut(arg, "@{")
	return ref == "stash" || ref == "refs/stash" || arg == "--all"
}

func overwritesFromIndex(p cmdline.Parsed) bool { return p.On("force") && !p.On("temp") }

// readExport judges checkout-index --prefix by where it writes, which may be any work tree.
func (r *reader) readExport(ctx context.Context, prefix string, p cmdline.Parsed) error {
	if !overwritesFromIndex(p) {
		return nil
	}
	repo, err := r.git.Repository(ctx)
	if errors.Is(err, realgit.ErrNoRepository) {
		return nil
	}
	if err != nil {
		return err
	}
	if !filepath.IsAbs(prefix) {
		prefix = repo.WorkTree + "/" + prefix
	}
	dir, start := filepath.Split(prefix)
	if resolved, err := filepath.EvalSymlinks(dir); err == nil && start == "" {
		r.note("exports to", resolved)
		if places := r.outside([]string{resolved}); len(places) > 0 && r.git.TrackedFolder(ctx, resolved) {
			r.Action.Damage, r.Action.Places = policy.CheckoutPaths, places
		}
	}
	return nil
}

func (r *reader) clean(p cmdline.Parsed) risk {
	if p.On("dry-run") || p.On("force", "interactive") {
		return riskIf(!p.On("dry-run"), policy.CleanForce)
	}
	return risk{policy.CleanForce, func(ctx context.Context) (bool, error) {
		out, err := r.git.Output(ctx, "config", "--type=bool", "--default=true", "--get", "clean.requireforce")
		r.note("clean.requireForce", strings.TrimSpace(out))
		return out == "false\n", err
	}}
}

func (r *reader) checkout(p cmdline.Parsed) risk {
	_, fromFile := p.Last("pathspec-from-file")
	switch {
	case p.On("patch"), fromFile, p.Dashes >= 0 && len(p.Operands) > p.Dashes, len(p.Operands) > 1:
		return risk{rule: policy.CheckoutPaths}
	case p.On("force"):
		return risk{rule: policy.CheckoutForce}
	case len(p.Operands) == 0, p.Dashes >= 0, p.On("b", "B", "orphan", "detach"), p.Operands[0] == "-":
		return risk{}
	}
	// A lone operand is a revision if it can be one, and otherwise a path if git tracks one like
	// it.
	return risk{policy.CheckoutPaths, func(ctx context.Context) (bool, error) {
		operand := p.Operands[0]
		if isRevision, err := r.git.Succeeds(ctx, "cat-file", "-e", "--", operand); isRevision || err != nil {
			r.note("revision", operand)
			return false, err
		}
		tracked, err := r.git.Output(ctx, "ls-files", "--", operand)
		if tracked != "" {
			r.note("tracked path", operand)
		}
		return tracked != "", err
	}}
}

func (r *reader) branch(p cmdline.Parsed) risk {
	// -D, -M and -C set bits of their own, which --no-delete and --no-force leave standing.
	if p.On("D") || p.On("delete") && p.On("force") {
		return risk{rule: policy.BranchForceDelete}
	}
	if replaces := p.On("M", "C") || p.On("move", "copy") && p.On("force"); !replaces || len(p.Operands) == 0 {
		return risk{}
	}
	return risk{policy.BranchForceDelete, func(ctx context.Context) (bool, error) {
		source, target := "HEAD", p.Operands[len(p.Operands)-1]
		if len(p.Operands) > 1 {
			source = p.Operands[0]
		}
		if !strings.Contains(target, "@{") {
			target = "refs/heads/" + target
		}
		if exists, err := r.git.Succeeds(ctx, "cat-file", "-e", "--", target); !exists || err != nil {
			return false, err
		}
		r.note("replaced branch", target)
		kept, err := r.git.Succeeds(ctx, "merge-base", "--is-ancestor", "--", target, source)
		return !kept, err
	}}
}
