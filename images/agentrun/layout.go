package agentrun

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/gate"
)

// reserved are the places in the container that no mount may cover or change.
var reserved = []string{gate.Dir, gate.Profile, filepath.Dir(gate.PolicyFile), filepath.Dir(keeperSocket), "/proc"}

// reservedPlace returns the reserved place that a mount at target would cover or change, if any.
func reservedPlace(target string) string {
	for _, place := range reserved {
		if paths.Within(target, place) || paths.Within(place, target) {
			return place
		}
	}
	return ""
}

// layOut gives each share its target in the container. start is the workspace's path there.
func (s shares) layOut(start string) ([]engine.Mount, error) {
	mounts := slices.Clone(s.all())
	for i, mount := range mounts {
		rest, inWorkspace := strings.CutPrefix(mount.Source+"/", cmp.Or(s.cloned, s.workspace)+"/")
		switch {
		case mount.Own && mount.Source == s.gitDir:
			mount.Target = s.gitDirTarget(start)
		case mount.Own:
			mount.Target = start
		case mount.Target == "" && s.workspace != "" && inWorkspace:
			mount.Target = "./" + rest
		}
		mounts[i].Target = resolveIn(start, cmp.Or(mount.Target, mount.Source))
		if place := reservedPlace(mounts[i].Target); place != "" {
			return nil, fmt.Errorf("a mount at %q would change %s, which the gate relies on; choose another target", mounts[i].Target, place)
		}
	}
	return protect(mounts), nil
}

// protect makes each read-only source read-only wherever a writable mount shows it too. It also
// turns the folders above it into mount points, which can't be renamed: otherwise the command could
// move .git aside and put hooks of its own at .git/hooks.
func protect(asked []engine.Mount) []engine.Mount {
	mounts := slices.Clone(asked)
	add := func(writable engine.Mount, source string, readOnly bool) {
		target := filepath.Join(writable.Target, strings.TrimPrefix(source, writable.Source))
		if !slices.ContainsFunc(mounts, func(m engine.Mount) bool { return m.Target == target }) && parentMount(mounts, target).Target == writable.Target {
			mounts = append(mounts, engine.Mount{Source: source, Target: target, ReadOnly: readOnly})
		}
	}
	for _, writable := range asked {
		for _, protected := range asked {
			if !writable.ReadOnly && protected.ReadOnly && paths.Within(protected.Source, writable.Source) {
				add(writable, protected.Source, true)
			}
		}
	}
	for _, protected := range slices.Clone(mounts) {
		writable := parentMount(mounts, protected.Target)
		if !protected.ReadOnly || writable.Source == "" || writable.ReadOnly {
			continue
		}
		for folder := filepath.Dir(protected.Target); folder != writable.Target; folder = filepath.Dir(folder) {
			source := filepath.Join(writable.Source, strings.TrimPrefix(folder, writable.Target))
			// A link is left alone, since mounting it would show the container wherever it leads.
			if real, err := realPath(source); err == nil && real == source {
				add(writable, source, false)
			}
		}
	}
	return mounts
}

// parentMount returns the nearest mount above a place in the container, or the zero Mount.
func parentMount(mounts []engine.Mount, place string) engine.Mount {
	var nearest engine.Mount
	for _, mount := range mounts {
		if mount.Target != place && paths.Within(place, mount.Target) && len(mount.Target) > len(nearest.Target) {
			nearest = mount
		}
	}
	return nearest
}

// resolveIn returns a path in the container, taking a relative one from the folder.
func resolveIn(folder, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(folder, name)
}

// gitDirTarget returns the place of a linked worktree's repository. Where it can, that lies as it does
// on this machine, since submodules link to it by relative paths. It is below the workspaces, where
// destructive git commands work.
func (s shares) gitDirTarget(start string) string {
	way, _ := filepath.Rel(s.workspace, s.gitDir) // both are absolute
	if target := filepath.Join(start, way); paths.Below(target, filepath.Dir(start)) && !paths.Within(target, start) {
		return target
	}
	return start + ".git"
}
