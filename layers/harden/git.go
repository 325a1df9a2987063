package harden

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// ErrNoGit is an image with no git for the shim to run.
var ErrNoGit = errors.New("the image has no git")

func (j *job) chooseGit() error {
	named := j.policy.Git.Real
	if j.policy.NamesRealGit {
		if !j.isProgram(named) {
			return fmt.Errorf("%w at %s, which the policy's git.real names; correct that key, or leave it out to have git found", ErrNoGit, named)
		}
		return nil
	}
	// An image that has its policy already keeps that choice while it works.
	if j.ownPolicy && j.isProgram(named) {
		return nil
	}
	candidates := slices.DeleteFunc(j.gitCandidates(), func(name string) bool { return !j.isProgram(name) })
	if len(candidates) == 0 {
		return fmt.Errorf("%w; install git in it (apt-get install git, apk add git)", ErrNoGit)
	}
	best := slices.MinFunc(candidates, func(a, b string) int { return j.gitRank(a) - j.gitRank(b) })
	// The path with no links in it is the hardest to redirect. But a program with another file name
	// may behave according to the name that it is called by, so that one keeps its link.
	if end := j.tree.Resolve(best).End; path.Base(end) == "git" {
		best = end
	}
	j.policy.Git.Real = best
	if best != policy.Default().Git.Real {
		j.note("the real git is %s", best)
	}
	return nil
}

// gitCandidates lists the image's PATH, the usual folders, and then the rest of the tree.
func (j *job) gitCandidates() []string {
	var names, elsewhere []string
	for folder := range strings.SplitSeq(j.env("PATH")+":"+layers.DefaultPath, ":") {
		if path.IsAbs(folder) {
			names = append(names, path.Join(folder, "git"))
		}
	}
	namedGit := func(name string, access tree.Access) bool { return name == "git" && !access.Mode.IsDir() }
	for _, f := range j.tree.Find(namedGit) {
		if path.Base(path.Dir(f.Path)) == "bin" {
			names = append(names, f.Path)
		} else if program := j.tree.Resolve(f.Path).File; program != nil && program.Machine != 0 {
			// Scripts of that name outside bin are shell completions and the like.
			elsewhere = append(elsewhere, f.Path)
		}
	}
	return append(names, elsewhere...)
}

func (j *job) isProgram(name string) bool {
	f := j.tree.Resolve(name).File
	return f != nil && f.Mode.IsRegular() && f.Mode&0o111 != 0 && f.Size > 0 &&
		!paths.Below(f.Path, gate.Dir) && !j.tree.IsGateCopy(f)
}

// gitRank orders the candidates for the real git, lowest first. One that verification would refuse
// comes last, and a script after a binary, because a wrapper that calls git by name would call the
// shim again, without end.
func (j *job) gitRank(name string) int {
	route := j.tree.Resolve(j.tree.Resolve(name).End)
	// Hardening makes / and the gate's folders root's, so their present owners don't count.
	route.Steps = slices.DeleteFunc(route.Steps, func(f *tree.File) bool { return f.Path == "/" || slices.Contains(gateFolders, f.Path) })
	switch {
	case route.Dispute != nil || cmp.Or(route.ChangeableBy(j.user), route.ClosedTo(j.user, tree.Run)) != nil:
		return 2
	case route.File.Machine == 0:
		return 1
	}
	return 0
}
