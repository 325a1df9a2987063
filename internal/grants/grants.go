// Package grants lists what a policy allows beyond the default policy.
package grants

import (
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/policy"
)

// Grant is one entry of a policy that the default policy doesn't cover.
type Grant struct {
	Key, Value string
	// effect joins the two into a sentence.
	effect string
}

func (g Grant) String() string { return g.Key + " " + g.effect + " " + g.Value }

// Of returns a policy's grants.
func Of(p policy.Policy) []Grant {
	standard := policy.Default()
	var found []Grant
	for _, list := range []struct {
		key, effect      string
		values, defaults []string
		within           func(value, other string) bool
	}{
		{"git.lanes", "allows pushes to", p.Git.Lanes, standard.Git.Lanes, laneWithin},
		{"git.workspaces", "allows destructive verbs below", p.Git.Workspaces, standard.Git.Workspaces, paths.Within},
		{"git.project", "allows destructive verbs in", []string{p.Git.Project}, standard.Git.Workspaces, projectWithin},
		{"launch.allow_sockets", "allows the socket", p.Launch.AllowSockets, nil, nil},
		{"egress.allow", "opens", p.Egress.Allow, nil, nil},
	} {
		for _, value := range list.values {
			if !slices.ContainsFunc(list.defaults, func(other string) bool { return list.within(value, other) }) {
				found = append(found, Grant{list.key, value, list.effect})
			}
		}
	}
	return found
}

func projectWithin(project, workspace string) bool {
	return project == "" || paths.Below(project, workspace)
}

// laneWithin reports whether a default lane, which ends in *, matches every ref that the lane does.
func laneWithin(lane, standard string) bool {
	return strings.HasPrefix(lane, strings.TrimSuffix(standard, "*"))
}
