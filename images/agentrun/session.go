package agentrun

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/agentrun/internal/worktrees"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// session is a plan that is being run on one image.
type session struct {
	*Plan
	// name is the run's in lanes and in the audit log.
	name  string
	image v1.Image
	// baked is the image's policy, and file the run's.
	baked policy.Policy
	file  *policyfile.File
	// offered is what the image's gate can do.
	offered  features.Set
	warnings []string

	launch engine.Launch
	// workspace is the workspace's path in the container, and shared the mounts that the user asked for,
	// with a named run's volumes.
	workspace       string
	shared, volumes []engine.Mount

	prepared engine.Prepared
	tree     *tree.Tree
	texts    texts
	// gitConfig is the text of git's settings in the command's home.
	gitConfig string
	// ownPolicy, unless empty, is the policy file of imgtool's own commands.
	ownPolicy string
	listeners []net.Listener
	keeper    *keeper.Keeper
	reloader  reloader
	undo      cleanUp
}

// describe works out the run's policy and its launch. It changes nothing.
func (s *session) describe(ctx context.Context) error {
	config, err := s.image.ConfigFile()
	if err != nil {
		return err
	}
	if s.file, s.warnings, err = s.policy.over(s.baked); err != nil {
		return err
	}
	s.warnings = append(s.warnings, busWarnings(s.file.DBus)...)
	if s.file.Git.Lanes, err = nameLanes(s.file.Git.Lanes, s.name); err != nil {
		return err
	}
	s.file.Repositories = slices.Concat(s.file.Repositories, s.checkouts)
	if err := s.checkGate(ctx, config); err != nil {
		return err
	}
	o := s.options
	s.launch = engine.Launch{
		Command: o.Command, Limits: o.Limits, Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr,
		TTY: isTerminal(o.Stdin) && isTerminal(o.Stdout) && isTerminal(o.Stderr),
	}
	if o.Entrypoint != nil {
		s.launch.Entrypoint = append([]string{gate.Entrypoint, "--"}, o.Entrypoint...)
	}
	if s.launch.TTY {
		s.launch.Env = stream.TerminalEnv()
	}
	if s.policy.NamesUser {
		s.launch.User = s.file.Launch.User
	}
	if err = s.layOut(config.Config.WorkingDir); err == nil && o.Named != nil {
		err = s.planVolumes(ctx, config.Config)
	}
	s.launch.Mounts = s.shared
	return err
}

// workspaces returns the folder of the container that holds the workspace.
func (s *session) workspaces() string {
	return cmp.Or(append(slices.Clip(s.file.Git.Workspaces), policy.Default().Git.Workspaces...)...)
}

func (s *session) layOut(imageWorkDir string) (err error) {
	s.workspace = cmp.Or(imageWorkDir, s.workspaces())
	if folder := s.hostFolder(); folder != "" {
		s.workspace = filepath.Join(s.workspaces(), filepath.Base(folder))
	}
	shares, below := s.shares, "."
	if c := s.clone; c != nil {
		if s.clonesIntoVolume() {
			c.Work = s.volumeOf(s.workspace)
		}
		shares.workspace, shares.cloned, below = c.Work, c.Top, c.Below
	}
	s.launch.WorkDir = resolveIn(s.workspace, cmp.Or(s.options.WorkDir, below))
	s.shared, err = shares.layOut(s.workspace)
	s.warnings = append(s.warnings, shares.warnings()...)
	return err
}

// hostFolder returns the workspace or the cloned checkout, if there is one.
func (s *session) hostFolder() string {
	if s.clone != nil {
		return s.clone.Top
	}
	return s.shares.workspace
}

// setUp makes all that the launch needs on this machine. undo removes it, also after an error.
func (s *session) setUp(ctx context.Context) error {
	folder, err := os.MkdirTemp("", scratchPrefix)
	if err != nil {
		return fmt.Errorf("making the run's folder: %w; set TMPDIR", err)
	}
	s.texts = texts{folder, &s.launch}
	s.undo.add(func() { _ = os.RemoveAll(folder) })
	for _, warning := range s.warnings {
		s.warn(warning)
	}
	for _, step := range []func(context.Context) error{
		s.listen, s.mountPolicy, s.nameUsers, s.startClone, s.fillVolumes, s.makeMountPoints, s.shareWorktrees,
		s.ownParents, s.startBus, s.furnishHome,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// run runs the command behind its keeper.
func (s *session) run(ctx context.Context) (int, error) {
	digest, err := s.image.Digest()
	if err != nil {
		return 0, err
	}
	notices := &heldNotices{screen: s.options.Stderr}
	defer notices.show()
	prepared := s.prepared
	if _, isRemote := prepared.(remote); isRemote {
		s.launch.Started = func() { notices.hold(s.launch.TTY) }
	} else {
		prepared = timed{prepared, s.options.Timeout}
	}
	return WithKeeper(ctx, prepared, s.launch, Keeper{
		Config: keeper.Config{Policy: s.file, Audit: s.options.Audit, Notices: notices, Run: s.name, Named: s.namedKeeper()},
		Launch: keeper.Launch{
			Image: s.options.Image, Digest: digest.String(), Command: slices.Concat(s.options.Entrypoint, s.options.Command),
			Policy: s.policy.digest(s.baked), Workspace: s.hostFolder(), User: userdirs.User(),
		},
		started: func(k *keeper.Keeper) {
			s.keeper = k
			if s.options.Named != nil {
				s.watchPolicy()
			}
			notices.hold(s.launch.TTY)
			for i, listener := range s.listeners {
				k.Publish(listener, s.ports[i].container)
			}
		},
	})
}

// files returns the image's files. Few runs need them.
func (s *session) files(ctx context.Context) (_ *tree.Tree, err error) {
	if s.tree == nil {
		s.tree, err = imageFiles(ctx, s.image)
	}
	return s.tree, err
}

// mountPolicy gives the shim and the entrypoint the run's rules where they differ from the image's,
// so that the shim and the keeper never disagree.
func (s *session) mountPolicy(context.Context) error {
	// The keeper applies the egress rules and the engine sets the user, so neither needs a mount.
	rules := s.file.Policy
	rules.Egress, rules.Launch.User = s.baked.Egress, s.baked.Launch.User
	if len(s.file.DBus.Allow) > 0 {
		rules.Launch.AllowSockets = append(slices.Clip(rules.Launch.AllowSockets), busSocket)
	}
	if err := s.writeOwnPolicy(rules); err != nil {
		return err
	}
	if bytes.Equal(rules.Encode(), s.baked.Encode()) {
		return nil
	}
	return s.texts.mount(gate.PolicyFile, rules.Encode())
}

// shareWorktrees looks after the linked worktrees of each repository that the command can write.
func (s *session) shareWorktrees(context.Context) error {
	for _, gitDir := range s.shares.gitDirs() {
		repository, err := worktrees.Share(gitDir, s.shared)
		if err != nil {
			return err
		}
		s.undo.add(func() {
			for _, gone := range repository.Close() {
				s.warn(fmt.Sprintf("the worktree %q was outside the mounts, and ended with the container; "+
					"its commits are in %q, and git worktree prune frees its branch", gone, gitDir))
			}
		})
		for _, target := range slices.Sorted(maps.Keys(repository.Overlays)) {
			if filepath.Base(target) == ".git" {
				// Git would doubt a worktree whose .git file is not the user's own.
				s.gitConfig += gitSetting("safe", "directory", filepath.Dir(target))
			}
			if err := s.texts.overlay(target, []byte(repository.Overlays[target])); err != nil {
				return err
			}
		}
	}
	return nil
}
