package agentrun

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/gate"
)

// reserved are the places in the container that no mount may cover or change.
var reserved = []string{gate.Dir, gate.Profile, filepath.Dir(gate.PolicyFile), filepath.Dir(keeperSocket), "/proc"}

// layOut gives each share its target in the container. start is the workspace's path there.
func (s shares) layOut(start string) ([]engine.Mount, error) {
	mounts := slices.Clone(s.all())
	for i, mount := range mounts {
		rest, inWorkspace := strings.CutPrefix(mount.Source+"/", s.workspace+"/")
		if mount.Target == "" && s.workspace != "" && inWorkspace {
			mount.Target = "./" + rest
		}
		mounts[i].Target = resolveIn(start, cmp.Or(mount.Target, mount.Source))
		for _, place := range reserved {
			if paths.Within(mounts[i].Target, place) || paths.Within(place, mounts[i].Target) {
				return nil, fmt.Errorf("a mount at %q would change %s, which the gate relies on; choose another target", mounts[i].Target, place)
			}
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

// makeMountPoints creates the missing mount points that lie inside other mounts. An engine would make
// them too, and leave them on this machine. remove removes those that are still empty.
func makeMountPoints(mounts []engine.Mount) (remove func(), err error) {
	var undo []func()
	remove = func() {
		for _, step := range slices.Backward(undo) {
			step()
		}
	}
	for _, mount := range mounts {
		outer := parentMount(mounts, mount.Target)
		if outer.Source == "" {
			continue
		}
		// Through a Root, no link that the agent makes can lead the clean-up elsewhere.
		root, err := os.OpenRoot(outer.Source)
		if err != nil {
			return remove, err
		}
		made, err := makeMountPoint(root, strings.TrimPrefix(mount.Target, outer.Target+"/"), mount.Source)
		undo = append(undo, func() { removeEmpty(root, made) })
		if err != nil {
			return remove, fmt.Errorf("making the place for the mount at %q in %q: %w", mount.Target, outer.Source, err)
		}
	}
	return remove, nil
}

func makeMountPoint(root *os.Root, name, source string) (missing []string, err error) {
	for part := name; part != "."; part = filepath.Dir(part) {
		if _, err := root.Lstat(part); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, part)
		}
	}
	info, err := os.Stat(source)
	switch {
	case err != nil || len(missing) == 0:
		return nil, err
	case info.IsDir():
		return missing, root.MkdirAll(name, 0o755)
	}
	return missing, errors.Join(root.MkdirAll(filepath.Dir(name), 0o755), root.WriteFile(name, nil, 0o644))
}

func removeEmpty(root *os.Root, names []string) {
	defer root.Close()
	for _, name := range names {
		if info, err := root.Lstat(name); err == nil && (info.IsDir() || info.Size() == 0) {
			_ = root.Remove(name) // fails for a folder that now holds the agent's work
		}
	}
}
