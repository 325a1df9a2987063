package push

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/mirror"
	"github.com/imgtool/imgtool/shim/keeper/internal/verdict"
	"github.com/imgtool/imgtool/shim/policy"
)

// azureDevOps matches the URLs of a forge that has neither protocol version 2 nor symbolic refs.
var azureDevOps = regexp.MustCompile(
	`^(https://|ssh://)?([^/@]+@)?((ssh\.)?dev\.azure\.com|[\w-]+\.visualstudio\.com)[:/]|/_git/[^/]+/?$`)

// checkSymbolic refuses a push to a ref that upstream keeps as a symbolic ref to one that may not
// be pushed: the push would move that one.
func (g *Gate) checkSymbolic(ctx context.Context, q *mirror.Quarantine, a *advertisement, refs []audit.Ref) error {
	var existing []string
	for _, ref := range refs {
		// A symbolic ref has its target's value. So upstream needn't be asked about a ref that has
		// the value that this keeper last pushed, if no forbidden ref has that value too.
		if !isZero(ref.Old) && (!g.lastPushedByKeeper(ref) || len(g.forbiddenTwins(a, ref)) > 0) {
			existing = append(existing, ref.Name)
		}
	}
	if len(existing) == 0 {
		return nil
	}
	resolved, err := g.resolve(ctx, existing)
	if err != nil {
		return fmt.Errorf("asking upstream for symbolic refs: %w", err)
	}
	for _, ref := range refs {
		if upstream, known := resolved[ref.Name]; known {
			err = verdict.Check(g.Policy, []policy.Update{{Ref: upstream.Target}})
		} else if !isZero(ref.Old) && !g.lastPushedByKeeper(ref) {
			err = g.checkTwins(ctx, q, a, ref)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *Gate) lastPushedByKeeper(ref audit.Ref) bool {
	id, _ := g.pushed.Load(ref.Name)
	return id == ref.Old
}

// forbiddenTwins returns the refs that may not be pushed and have the same value as this one.
func (g *Gate) forbiddenTwins(a *advertisement, ref audit.Ref) (twins []string) {
	for name, id := range a.refs {
		if id == ref.Old && verdict.Check(g.Policy, []policy.Update{{Ref: name}}) != nil {
			twins = append(twins, name)
		}
	}
	slices.Sort(twins)
	return twins
}

// checkTwins refuses a ref that may point to one of its forbidden twins.
func (g *Gate) checkTwins(ctx context.Context, q *mirror.Quarantine, a *advertisement, ref audit.Ref) error {
	twins := g.forbiddenTwins(a, ref)
	if len(twins) == 0 || g.isApart(ctx, q, a, ref, twins) {
		return nil
	}
	return verdict.Undecided(g.Policy,
		fmt.Sprintf("%s may be a symbolic ref to %s", ref.Name, twins[0]),
		"push to a new ref, or have upstream offer git's protocol version 2")
}

// isApart reports whether a ref is known to point to none of its twins. Git's receive-pack can be
// asked: it rejects differing updates of a symbolic ref and its target as such, before it compares
// their old values. These updates can change nothing, since their old values name no object and
// their new value is the present one.
func (g *Gate) isApart(ctx context.Context, q *mirror.Quarantine, a *advertisement, ref audit.Ref, twins []string) bool {
	isGit := slices.ContainsFunc(a.capabilities, func(c string) bool { return strings.HasPrefix(c, "agent=git/") })
	if !isGit {
		return azureDevOps.MatchString(g.Upstream.URL)
	}
	if len(twins) >= maxRefs {
		return false
	}
	updates := []audit.Ref{{Name: ref.Name, Old: a.zero[1:] + "1", New: ref.Old}}
	for _, name := range twins {
		updates = append(updates, audit.Ref{Name: name, Old: a.zero[1:] + "2", New: ref.Old})
	}
	pack, err := q.Pack(ctx, nil, false)
	if err != nil || g.Journal.Record(audit.Record{
		Kind: audit.Request, Outcome: audit.Allowed, Target: g.Upstream.URL,
		Detail: "updates that can't apply, to learn whether " + ref.Name + " is a symbolic ref to " + twins[0],
	}) != nil {
		return false
	}
	reason, _ := errors.AsType[rejection](g.exchange(ctx, a, updates, false, pack).failures[ref.Name])
	// These are git's words for a wrong old value. A hook's refusal comes too early to tell.
	return slices.Contains([]rejection{"failed to update ref", "incorrect old value provided", "bad ref"}, reason)
}

// resolve returns these refs with their targets. Only protocol version 2 can tell; without it the
// result is empty.
func (g *Gate) resolve(ctx context.Context, names []string) (map[string]mirror.Ref, error) {
	if speaks, err := g.Mirror.SpeaksVersion2(ctx); !speaks {
		return nil, err
	}
	refs, err := g.Mirror.Refs(ctx, names...)
	for name, ref := range refs {
		if !isObjectID(ref.ID) {
			return nil, fmt.Errorf("it answers %q", ref.ID+" "+name)
		}
	}
	return refs, err
}
