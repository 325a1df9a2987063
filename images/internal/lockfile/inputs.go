package lockfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/imgtool/imgtool/images/internal/spec"
)

// Inputs is the part of a spec that the lock resolves. When it changes, the lock is stale.
type Inputs struct {
	// Base is the image's name as the spec has it, and empty for the default base.
	Base string `json:"base"`
	// Packages are the entries of packages, by stage.
	Packages map[string][]string `json:"packages"`
	// Nix are the entries of nix, by stage. Their order matters, since it is that of PATH.
	Nix map[string][]string `json:"nix,omitempty"`
}

func inputsOf(s *spec.Spec) Inputs {
	inputs := Inputs{Base: s.BaseAsWritten, Packages: map[string][]string{}, Nix: map[string][]string{}}
	for _, stage := range s.Stages {
		if len(stage.Nix) > 0 {
			inputs.Nix[stage.Name] = stage.Nix
		}
		if len(stage.Packages) > 0 {
			inputs.Packages[stage.Name] = slices.Compact(slices.Sorted(slices.Values(stage.Packages)))
		}
	}
	return inputs
}

func (a Inputs) changesIn(now Inputs) []string {
	var changes []string
	if a.Base != now.Base {
		changes = append(changes, fmt.Sprintf("the base was %s and is now %s", cmp.Or(a.Base, "the default"), cmp.Or(now.Base, "the default")))
	}
	if !maps.EqualFunc(a.Nix, now.Nix, slices.Equal) {
		changes = append(changes, fmt.Sprintf("nix was %q and is now %q", entries(a.Nix), entries(now.Nix)))
	}
	changes = append(changes, now.missingFrom(a, "%s now asks for %s")...)
	return append(changes, a.missingFrom(now, "%s no longer asks for %s")...)
}

// missingFrom describes each package that a has and b lacks.
func (a Inputs) missingFrom(b Inputs, format string) []string {
	var lines []string
	for _, stage := range slices.Sorted(maps.Keys(a.Packages)) {
		for _, name := range a.Packages[stage] {
			if !slices.Contains(b.Packages[stage], name) {
				lines = append(lines, fmt.Sprintf(format, stage, name))
			}
		}
	}
	return lines
}
