package agentrun

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/paths"
)

// shares are the paths of this machine that the container sees. Sources are absolute and hold no links.
type shares struct {
	// workspace is empty for a disposable one.
	workspace string
	// mounts have their targets as the user wrote them.
	mounts []engine.Mount
}

func parseShares(workspace string, specs []string) (shares, error) {
	var s shares
	var err error
	if workspace != "" {
		if s.workspace, err = realPath(workspace); err != nil {
			return s, fmt.Errorf("--workspace: %w; name a folder that exists", err)
		}
		if info, err := os.Stat(s.workspace); err != nil || !info.IsDir() {
			return s, fmt.Errorf("--workspace: %q is not a folder; for one file use --mount", workspace)
		}
	}
	var typed []string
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
	for i, mount := range s.mounts {
		// An earlier run may have left a link to anywhere in a folder that it could write.
		for _, open := range s.all() {
			if !open.ReadOnly && !paths.Within(mount.Source, open.Source) && reaches(typed[i], open.Source) {
				return s, fmt.Errorf("--mount %q: a link in %q, which the agent can change, leads to %q; if you mean that, name it", typed[i], open.Source, mount.Source)
			}
		}
	}
	return s, nil
}

// all returns the mounts and the workspace.
func (s shares) all() []engine.Mount {
	if s.workspace == "" {
		return s.mounts
	}
	return append([]engine.Mount{{Source: s.workspace, Own: true}}, s.mounts...)
}

// warn says what the agent could leave in the workspace.
func (s shares) warn(w io.Writer) {
	if s.workspace == "" {
		return
	}
	fmt.Fprintf(w, "imgtool: warning: the agent can change all of %q, its git hooks and config included; check them before you run git there\n", s.workspace)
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
