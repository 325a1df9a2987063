package effect

import (
	"context"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/imgtool/imgtool/shim/policy"
)

// places returns the folders that a rule's damage would reach.
func (r *reader) places(ctx context.Context, rule policy.RuleID) ([]string, error) {
	repo, err := r.git.Repository(ctx)
	if err != nil {
		return nil, err
	}
	r.repo = repo
	facts := []Fact{{"work tree", repo.WorkTree}, {"git dir", repo.GitDir}, {"common git dir", repo.CommonDir}}
	if rule == policy.PruneNow {
		facts = append(facts, Fact{"objects", repo.Objects})
	}
	var places []string
	for _, fact := range facts {
		if fact.Value != "" && !slices.Contains(places, fact.Value) {
			r.note(fact.Name, fact.Value)
			places = append(places, fact.Value)
		}
	}
	return places, nil
}

// outside returns the places that lie in no workspace.
func (r *reader) outside(places []string) []string {
	p := r.policy
	p.Git.Workspaces = slices.Clone(p.Git.Workspaces)
	for i, workspace := range p.Git.Workspaces {
		p.Git.Workspaces[i] = resolveRootOwnedLinks(workspace)
	}
	if p.Git.Project != "" {
		p.Git.Project = resolveRootOwnedLinks(p.Git.Project)
	}
	return slices.DeleteFunc(places, p.InWorkspace)
}

// resolveRootOwnedLinks resolves the symlinks in a workspace's path, provided that root owns them
// all. With a link of its own, the agent could widen the policy.
func resolveRootOwnedLinks(workspace string) string {
	for dir := filepath.Clean(workspace); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		var info syscall.Stat_t
		if syscall.Lstat(dir, &info) != nil || info.Mode&syscall.S_IFMT == syscall.S_IFLNK && info.Uid != 0 {
			return workspace
		}
	}
	if resolved, err := filepath.EvalSymlinks(workspace); err == nil {
		return resolved
	}
	return workspace
}
