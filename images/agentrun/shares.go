package agentrun

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/images/agentrun/internal/worktrees"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/checkout"
	"github.com/imgtool/imgtool/internal/paths"
)

// shares are the paths of this machine that the container sees. Sources are absolute and hold no
// links.
type shares struct {
	// workspace is empty for a disposable one.
	workspace string
	// gitDir is the repository of a workspace that is a linked worktree.
	gitDir string
	// cloned is the checkout of a workspace that is a clone.
	cloned string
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
	if err := s.refusePlantedLinks(typed); err != nil {
		return s, err
	}
	if c, found := checkout.Find(s.workspace); found && c.Top == s.workspace && c.IsLinked() {
		s.gitDir = c.GitDir
	}
	return s, nil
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
	var own []engine.Mount
	for _, source := range []string{s.workspace, s.gitDir} {
		if source != "" {
			own = append(own, engine.Mount{Source: source, Own: true})
		}
	}
	return append(own, s.mounts...)
}

// gitDirs returns the git folders in the writable shares.
func (s shares) gitDirs() (folders []string) {
	for _, share := range s.all() {
		if !share.ReadOnly {
			folders = append(folders, worktrees.FindGitDirs(share.Source)...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(folders)))
}

// warnings say what the agent could leave in the workspace.
func (s shares) warnings() []string {
	if s.workspace == "" || s.cloned != "" {
		return nil
	}
	place := strconv.Quote(s.workspace)
	if s.gitDir != "" {
		place += " and " + strconv.Quote(s.gitDir)
	}
	warnings := []string{"the agent can change all of " + place + ", git hooks and config included, which then run as you; --clone prevents that"}
	if gitDir := checkout.Target(s.workspace + "/.git"); s.gitDir == "" && isGitDir(gitDir) && !paths.Within(gitDir, s.workspace) {
		warnings = append(warnings, "git won't work in the workspace, whose git folder lies outside it; for a submodule, share its superproject or use --clone")
	}
	return warnings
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
