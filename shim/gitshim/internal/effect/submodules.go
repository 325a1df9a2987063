package effect

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
)

// readSubmodules refuses a push that may go on into a submodule. Git would start that push itself,
// out of the shim's sight, and a dry run doesn't report its refs by their full names.
func (p *push) readSubmodules(ctx context.Context) error {
	if !p.recurses() {
		return nil
	}
	repo, err := p.git.Repository(ctx)
	if err != nil || repo.WorkTree == "" {
		return err
	}
	paths, err := p.submodules(ctx, repo.WorkTree)
	if err != nil {
		return err
	}
	// The commits being pushed may hold a submodule that the index doesn't.
	kept, _ := os.ReadDir(repo.GitDir + "/modules")
	unsure := len(kept) > len(paths)
	for _, path := range paths {
		if !p.hasUnpushed(ctx, repo.WorkTree+"/"+path, "--all") {
			continue
		}
		unsure = true
		if p.hasUnpushed(ctx, repo.WorkTree+"/"+path, "HEAD") {
			p.doubtSubmodule("the submodule " + path)
			return nil
		}
	}
	if !unsure {
		return nil
	}
	out, stderr, err := p.git.Run(ctx, realgit.Untranslated(),
		p.dryRun("--porcelain", "--no-verify", "--recurse-submodules=check")...)
	if strings.Contains(stderr, "The following submodule paths") {
		p.doubtSubmodule("a submodule")
		return nil
	}
	return unlessRejected(err, parsePorcelain(out))
}

func (p *push) doubtSubmodule(which string) {
	p.doubt("push each submodule by itself, or add --recurse-submodules=no",
		"a push that recurses into "+which+", which has unpushed commits")
}

func (p *push) recurses() bool {
	mode, _ := p.config.Get("push.recursesubmodules", "submodule.recurse")
	if option, given := p.Last("recurse-submodules"); given {
		mode = option.Value
	}
	return p.verb == "push" && !realgit.IsOff(mode) && mode != "check"
}

// submodules returns the paths of the submodules that are checked out.
func (p *push) submodules(ctx context.Context, workTree string) ([]string, error) {
	index, err := p.git.Output(ctx, "--no-literal-pathspecs", "ls-files", "--stage", "--full-name", "-z", "--", ":/")
	var paths []string
	for entry := range strings.SplitSeq(index, "\x00") {
		if _, path, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, "160000 ") {
			if _, err := os.Lstat(workTree + "/" + path + "/.git"); !errors.Is(err, os.ErrNotExist) {
				paths = append(paths, path)
			}
		}
	}
	return paths, err
}

// hasUnpushed reports whether a submodule has commits that no remote has, or git can't tell.
func (p *push) hasUnpushed(ctx context.Context, dir, revisions string) bool {
	git := realgit.Git{Path: p.git.Path, Env: slices.DeleteFunc(slices.Clone(p.git.Env), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "GIT_COMMON_DIR" || name == "GIT_OBJECT_DIRECTORY" || name == "GIT_WORK_TREE"
	})}
	out, err := git.Output(ctx, "--git-dir="+dir+"/.git", "rev-list", "-n1", revisions, "--not", "--remotes", "--")
	return out != "" || err != nil
}
