package agentrun

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/paths"
)

// shares are the paths of this machine that the container sees. Sources are absolute and hold no
// links.
type shares struct {
	// workspace is empty for a disposable one.
	workspace string
	// mounts have their targets as the user wrote them.
	mounts []engine.Mount
}

func parseShares(workspace string, specs []string) (shares, error) {
	var s shares
	var err error
	var typed []string
	if workspace != "" {
		typed = append(typed, workspace)
		if s.workspace, err = realPath(workspace); err != nil {
			return s, fmt.Errorf("--workspace: %w; name a folder that exists", err)
		}
		if info, err := os.Stat(s.workspace); err != nil || !info.IsDir() {
			return s, fmt.Errorf("--workspace: %q is not a folder; for one file use --mount", workspace)
		}
	}
	for _, spec := range specs {
		mount, err := parseMount(spec)
		typed = append(typed, mount.Source)
		if err == nil {
			mount.Source, err = realPath(mount.Source)
		}
		if err != nil {
			return s, fmt.Errorf("--mount %q: %w", spec, err)
		}
		s.mounts = append(s.mounts, mount)
	}
	return s, s.refusePlantedLinks(typed)
}

// refusePlantedLinks refuses a share whose path, as it was typed, follows a link in a writable
// share to something that the agent can't change there. An earlier run may have left such a link to
// anywhere. If the link lies in the very share that it leads to, it has widened that share.
func (s shares) refusePlantedLinks(typed []string) error {
	all := s.all()
	for i, share := range all {
		unprotects := !share.ReadOnly && slices.ContainsFunc(all, func(other engine.Mount) bool {
			return other.ReadOnly && paths.Within(share.Source, other.Source)
		})
		for j, holder := range all {
			staysInside := i != j && paths.Within(share.Source, holder.Source) && !unprotects
			if holder.ReadOnly || staysInside || !followsLinkIn(typed[i], holder.Source) {
				continue
			}
			flag := "--mount"
			if share.Own {
				flag = "--workspace"
			}
			return fmt.Errorf("%s %q: a link in %q, which the agent can change, leads to %q; if you mean that, name it",
				flag, typed[i], holder.Source, share.Source)
		}
	}
	return nil
}

// all returns the mounts and the workspace.
func (s shares) all() []engine.Mount {
	if s.workspace == "" {
		return s.mounts
	}
	return append([]engine.Mount{{Source: s.workspace, Own: true}}, s.mounts...)
}

// warnings say what the agent could leave in the workspace.
func (s shares) warnings() []string {
	if s.workspace == "" {
		return nil
	}
	const warning = "the agent can change all of %q, its git hooks and config included; check them before you run git there"
	return []string{fmt.Sprintf(warning, s.workspace)}
}

var errMountForm = errors.New("write SOURCE[:TARGET][:ro|rw], or type=bind,source=SOURCE,target=TARGET[,readonly]")

func parseMount(spec string) (engine.Mount, error) {
	var mount engine.Mount
	if key, _, keyed := strings.Cut(spec, "="); keyed && slices.Contains([]string{"type", "source", "src", "target", "destination", "dst"}, key) {
		return parseDockerMount(spec)
	}
	parts := strings.Split(spec, ":")
	if mode := parts[len(parts)-1]; len(parts) > 1 && (mode == "ro" || mode == "rw") {
		mount.ReadOnly, parts = mode == "ro", parts[:len(parts)-1]
	}
	if len(parts) > 2 || slices.Contains(parts, "") {
		return mount, errMountForm
	}
	mount.Source = parts[0]
	if len(parts) == 2 {
		mount.Target = parts[1]
		// A mistyped mode must not become a writable mount at a place of that name.
		if !strings.Contains(mount.Target, "/") {
			return mount, fmt.Errorf("%q is neither ro, rw nor a path; for a place in the workspace write ./%s", mount.Target, mount.Target)
		}
	}
	if strings.Contains(mount.Target, ",") {
		return mount, errMountForm
	}
	return mount, nil
}

func parseDockerMount(spec string) (engine.Mount, error) {
	var mount engine.Mount
	for field := range strings.SplitSeq(spec, ",") {
		key, value, valued := strings.Cut(field, "=")
		on, notBool := strconv.ParseBool(value)
		switch {
		case field == "type=bind":
		case key == "source" || key == "src":
			mount.Source = value
		case key == "target" || key == "destination" || key == "dst":
			mount.Target = value
		case (key == "readonly" || key == "ro") && (!valued || notBool == nil):
			mount.ReadOnly = on || !valued
		default:
			return mount, errMountForm
		}
	}
	if mount.Source == "" {
		return mount, errMountForm
	}
	return mount, nil
}
