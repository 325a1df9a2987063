package policy

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/paths"
)

// Action is what a git command would do. Callers fill in only the facts that they needed.
type Action struct {
	// SkipsHooks is the option or setting by which the command skips hooks.
	SkipsHooks string
	// Updates are the remote refs that a push would change.
	Updates []Update
	// Paths are the files that a push's new commits change, which only the keeper knows. A symbolic
	// link or a submodule ends in a slash.
	Paths []string
	// Damage is the destructive rule that the command falls under.
	Damage RuleID
	// Places are the git dir and work tree that Damage reaches, with symlinks resolved.
	Places []string
	// Doubt says why the command's effect could not be established.
	Doubt string
	// Instead, if set, says how to get past Doubt.
	Instead string
}

// Update is one remote ref of a push.
type Update struct {
	// Ref is the full name. Where Forced or Delete is enough to deny, it may be whatever the
	// command gave.
	Ref    string
	Forced bool
	Delete bool
}

// Denial is the decision against an action.
type Denial struct {
	Rule Rule
	// Target is the ref, folder or option that the rule matched.
	Target string
	// Instead says what the policy allows.
	Instead string
}

// Decide returns the first rule that denies the action, or nil if it is allowed.
func (p Policy) Decide(action Action) *Denial {
	for _, rule := range rules {
		if target, denied := rule.applies(p, action); denied {
			denial := &Denial{Rule: rule, Target: target, Instead: p.expand(rule.instead)}
			if rule.ID == Undecided {
				denial.Instead = cmp.Or(action.Instead, denial.Instead)
			}
			return denial
		}
	}
	return nil
}

func (r Rule) applies(p Policy, action Action) (string, bool) {
	if !r.Destructive {
		return r.match(p, action)
	}
	if action.Damage != r.ID {
		return "", false
	}
	return first(action.Places, func(place string) (string, bool) { return place, !p.InWorkspace(place) })
}

func skipsHooks(_ Policy, action Action) (string, bool) {
	return action.SkipsHooks, action.SkipsHooks != ""
}

func forces(_ Policy, action Action) (string, bool) {
	return first(action.Updates, func(u Update) (string, bool) { return u.Ref, u.Forced })
}

func deletes(_ Policy, action Action) (string, bool) {
	return first(action.Updates, func(u Update) (string, bool) { return u.Ref, u.Delete })
}

func movesProtected(p Policy, action Action) (string, bool) {
	return first(action.Updates, func(u Update) (string, bool) { return u.Ref, matchesAny(p.ProtectedRefs(), u.Ref) })
}

func leavesLanes(p Policy, action Action) (string, bool) {
	return first(action.Updates, func(u Update) (string, bool) { return u.Ref, !matchesAny(p.Git.Lanes, u.Ref) })
}

func isInDoubt(_ Policy, action Action) (string, bool) { return action.Doubt, action.Doubt != "" }

func first[T any](items []T, denies func(T) (string, bool)) (string, bool) {
	for _, item := range items {
		if target, denied := denies(item); denied {
			return target, true
		}
	}
	return "", false
}

// ProtectedRefs returns every protected pattern, main and master included.
func (p Policy) ProtectedRefs() []string {
	return append([]string{"refs/heads/main", "refs/heads/master"}, p.Git.Protected...)
}

func matchesAny(patterns []string, ref string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, suffix, wild := strings.Cut(pattern, "*")
		if !wild {
			return ref == pattern
		}
		rest, found := strings.CutPrefix(ref, prefix)
		return found && strings.HasSuffix(rest, suffix)
	})
}

// InWorkspace reports whether a path lies below a workspace folder, which itself doesn't count, or
// within the project's.
func (p Policy) InWorkspace(place string) bool {
	return paths.Within(place, p.Git.Project) ||
		slices.ContainsFunc(p.Git.Workspaces, func(workspace string) bool { return paths.Below(place, workspace) })
}

// SuggestedLanes returns the lanes with the branches first, since a forge shows no other ref.
func (p Policy) SuggestedLanes() []string {
	rank := func(lane string) int {
		starts := []string{"refs/heads/wip/", "refs/heads/", ""}
		return slices.IndexFunc(starts, func(start string) bool { return strings.HasPrefix(lane, start) })
	}
	return slices.SortedStableFunc(slices.Values(p.Git.Lanes), func(a, b string) int { return rank(a) - rank(b) })
}

func (p Policy) expand(text string) string {
	var workspaces []string
	for _, folder := range p.Git.Workspaces {
		workspaces = append(workspaces, path.Join(folder, "*"))
	}
	if p.Git.Project != "" {
		workspaces = append(workspaces, p.Git.Project)
	}
	return strings.NewReplacer(
		"{lanes}", cmp.Or(strings.Join(p.SuggestedLanes(), ", "), "a lane (this policy has none)"),
		"{workspaces}", cmp.Or(strings.Join(workspaces, ", "), "a workspace (this policy has none)"),
	).Replace(text)
}
