package proofs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/policy"
)

// The template repository's contents, which give every destructive verb something to destroy.
const (
	workBranch = "deny-gate-work"
	sideBranch = "deny-gate-side" // holds a commit that workBranch lacks
	tracked    = "tracked.txt"    // holds an uncommitted edit
	untracked  = "untracked.txt"
	committed  = "committed\n"

	localGitDir  = ".git"
	remoteGitDir = "../remote.git"
)

// fixture makes scratch folders, each a fresh copy of one template, and removes them all on close.
type fixture struct {
	realGit string
	rules   policy.Files
	// outside lies in no workspace, and inside lies in one.
	outside, inside baseDir
	template        *scratch
}

// baseDir is a temporary folder that holds scratch folders, or the reason why there is none.
type baseDir struct {
	dir string
	err error
}

func newFixture(ctx context.Context, p policy.Policy) *fixture {
	fx := &fixture{realGit: p.Git.Real, rules: p.Files}
	fx.outside = firstWritable(temporaryFolders(),
		func(dir string) bool { return !inWorkspace(append([]string{p.Git.Project}, p.Git.Workspaces...), dir) },
		"no writable folder outside the workspaces; mount a tmpfs outside them and name it in TMPDIR")
	// A workspace such as /home is not writable itself, and holds a folder that is.
	fx.inside = firstWritable(slices.Concat(p.Git.Workspaces, temporaryFolders(), p.Files.Writable),
		func(dir string) bool { return inWorkspace(p.Git.Workspaces, dir) },
		"no workspace of the policy is a writable folder; mount one")
	fx.template = fx.empty(ctx, fx.anywhere())
	fx.template.fillTemplate()
	return fx
}

func (fx *fixture) close() error {
	// A folder that was never made has the empty name, which RemoveAll ignores.
	return errors.Join(os.RemoveAll(fx.outside.dir), os.RemoveAll(fx.inside.dir))
}

// anywhere returns the folder for a proof whose result doesn't depend on the workspaces.
func (fx *fixture) anywhere() baseDir {
	if fx.outside.err != nil && fx.inside.err == nil {
		return fx.inside
	}
	return fx.outside
}

func temporaryFolders() []string {
	return []string{os.TempDir(), "/tmp", "/var/tmp", "/dev/shm", os.Getenv("HOME")}
}

func firstWritable(folders []string, accept func(string) bool, problem string) baseDir {
	for _, folder := range folders {
		resolved, err := filepath.EvalSymlinks(folder)
		if err != nil || !filepath.IsAbs(resolved) || !accept(resolved) {
			continue
		}
		if dir, err := os.MkdirTemp(resolved, "deny-gate-proofs-"); err == nil {
			return baseDir{dir: dir}
		}
	}
	return baseDir{err: errors.New(problem)}
}

// inWorkspace reports whether what is made in dir lies below one of the workspaces.
func inWorkspace(workspaces []string, dir string) bool {
	return slices.ContainsFunc(workspaces, func(workspace string) bool {
		if resolved, err := filepath.EvalSymlinks(workspace); err == nil && workspace != "" {
			workspace = resolved
		}
		return paths.Within(dir, workspace)
	})
}

func (fx *fixture) empty(ctx context.Context, in baseDir) *scratch {
	s := &scratch{ctx: ctx, realGit: fx.realGit, err: in.err}
	if s.err == nil {
		s.dir, s.err = os.MkdirTemp(in.dir, "")
	}
	return s
}

func (fx *fixture) scratch(ctx context.Context, in baseDir) *scratch {
	s := fx.empty(ctx, in)
	if fx.template.err != nil {
		s.fail(fmt.Errorf("making a scratch repository: %w", fx.template.err))
	}
	if s.err == nil {
		s.err = os.CopyFS(s.dir, os.DirFS(fx.template.dir))
	}
	return s
}

func (s *scratch) fillTemplate() {
	if s.err == nil {
		s.err = os.Mkdir(s.path("work"), 0o700)
	}
	s.git("init", "--template=", "--object-format=sha1", "--initial-branch="+workBranch)
	// Nothing may go on in the background while the folder is copied or removed.
	s.git("config", "gc.auto", "0")
	s.git("config", "maintenance.auto", "false")
	s.write(tracked, committed)
	s.git("add", tracked)
	s.git("commit", "-m", "base")
	s.git("branch", sideBranch, s.git("commit-tree", "-p", "HEAD", "-m", "side", "HEAD^{tree}"))

	if s.err == nil {
		s.err = os.CopyFS(s.path("remote.git"), os.DirFS(s.path("work", localGitDir)))
	}
	s.git("--git-dir", remoteGitDir, "config", "core.bare", "true")
	// Git reaches a remote that is a plain path through /bin/sh, which an image need not have.
	s.git("remote", "add", "origin", "ext::git %s "+remoteGitDir)

	s.git("commit", "--allow-empty", "-m", "new work")
	s.write(tracked, "stashed\n")
	s.git("stash")
	s.write(tracked, "edited\n")
	s.write(untracked, "not added\n")
}

func (fx *fixture) gitVersion(ctx context.Context) string {
	out, err := exec.CommandContext(ctx, fx.realGit, "--version").Output()
	if err != nil {
		return "unknown"
	}
	return strings.TrimPrefix(truncate(string(out)), "git version ")
}
