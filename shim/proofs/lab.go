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

// What the template repository holds, so that every destructive verb has something to destroy.
const (
	workBranch = "deny-gate-work"
	sideBranch = "deny-gate-side" // holds a commit that workBranch lacks
	tracked    = "tracked.txt"    // holds an uncommitted edit
	untracked  = "untracked.txt"
	committed  = "committed\n"

	localGitDir  = ".git"
	remoteGitDir = "../remote.git"
)

// lab hands out scratch folders, each a fresh copy of one template, and removes them all.
type lab struct {
	realGit string
	// outside lies in no workspace and inside in one. Either may have failed to be made.
	outside, inside place
	template        *scratch
}

type place struct {
	dir string
	err error
}

func openLab(ctx context.Context, p policy.Policy) *lab {
	l := &lab{realGit: p.Git.Real}
	l.outside = firstWritable(temporaryFolders(), func(dir string) bool { return !inWorkspace(p.Git.Workspaces, dir) },
		"no writable folder outside the workspaces; mount a tmpfs outside them and name it in TMPDIR")
	// A workspace such as /home is not writable itself, and holds a folder that is.
	l.inside = firstWritable(slices.Concat(p.Git.Workspaces, temporaryFolders()), func(dir string) bool { return inWorkspace(p.Git.Workspaces, dir) },
		"no workspace of the policy is a writable folder; mount one")
	l.template = l.empty(ctx, l.anywhere())
	l.template.fillTemplate()
	return l
}

func (l *lab) close() error {
	// RemoveAll takes the empty name of a place that was never made.
	return errors.Join(os.RemoveAll(l.outside.dir), os.RemoveAll(l.inside.dir))
}

// anywhere is the place for a proof that the workspaces don't bear on.
func (l *lab) anywhere() place {
	if l.outside.err != nil && l.inside.err == nil {
		return l.inside
	}
	return l.outside
}

func temporaryFolders() []string {
	return []string{os.TempDir(), "/tmp", "/var/tmp", "/dev/shm", os.Getenv("HOME")}
}

func firstWritable(folders []string, suits func(string) bool, lack string) place {
	for _, folder := range folders {
		resolved, err := filepath.EvalSymlinks(folder)
		if err != nil || !filepath.IsAbs(resolved) || !suits(resolved) {
			continue
		}
		if dir, err := os.MkdirTemp(resolved, "deny-gate-proofs-"); err == nil {
			return place{dir: dir}
		}
	}
	return place{err: errors.New(lack)}
}

// inWorkspace reports whether what is made in dir lies below one of the workspaces.
func inWorkspace(workspaces []string, dir string) bool {
	return slices.ContainsFunc(workspaces, func(workspace string) bool {
		if resolved, err := filepath.EvalSymlinks(workspace); err == nil {
			workspace = resolved
		}
		return paths.Within(dir, workspace)
	})
}

func (l *lab) empty(ctx context.Context, in place) *scratch {
	s := &scratch{ctx: ctx, realGit: l.realGit, err: in.err}
	if s.err == nil {
		s.dir, s.err = os.MkdirTemp(in.dir, "")
	}
	return s
}

func (l *lab) scratch(ctx context.Context, in place) *scratch {
	s := l.empty(ctx, in)
	if l.template.err != nil {
		s.fail(fmt.Errorf("making a scratch repository: %w", l.template.err))
	}
	if s.err == nil {
		s.err = os.CopyFS(s.dir, os.DirFS(l.template.dir))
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

func (l *lab) gitVersion(ctx context.Context) string {
	out, err := exec.CommandContext(ctx, l.realGit, "--version").Output()
	if err != nil {
		return "unknown"
	}
	return strings.TrimPrefix(clip(string(out)), "git version ")
}
