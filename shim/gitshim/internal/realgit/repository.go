package realgit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Repository is where a command works, with every symlink resolved.
type Repository struct {
	GitDir string
	// CommonDir holds the refs, and differs from GitDir in a linked worktree.
	CommonDir string
	Objects   string
	// WorkTree is empty in a bare repository.
	WorkTree string
}

// ErrNoRepository means that git finds no repository, so that a verb which needs one does nothing.
var ErrNoRepository = errors.New("not a git repository")

// Repository asks which repository the command means. That takes one call, unless a path holds a
// newline.
func (g Git) Repository(ctx context.Context) (Repository, error) {
	queries := []string{"--absolute-git-dir", "--git-common-dir", "--git-path objects", "--show-toplevel"}
	out, stderr, err := g.Run(ctx, Untranslated(), strings.Fields("rev-parse "+strings.Join(queries, " "))...)
	switch {
	case err == nil:
	case out == "" && strings.HasPrefix(stderr, "fatal: not a git repository"):
		return Repository{}, ErrNoRepository
	case out != "" && strings.Contains(stderr, "must be run in a work tree"):
		queries = queries[:3]
	default:
		return Repository{}, err
	}

	var repo Repository
	lines := strings.Split(strings.TrimSuffix(out, "\n"), "\n")
	for i, field := range []*string{&repo.GitDir, &repo.CommonDir, &repo.Objects, &repo.WorkTree}[:len(queries)] {
		if len(lines) == len(queries) {
			out = lines[i] + "\n"
		} else if out, err = g.Output(ctx, strings.Fields("rev-parse "+queries[i])...); err != nil {
			return Repository{}, err
		}
		if *field, err = g.resolve(strings.TrimSuffix(out, "\n")); err != nil {
			return Repository{}, fmt.Errorf("finding the repository: %w", err)
		}
	}
	return repo, nil
}

// TrackedFolder reports whether the repository around a folder, whichever that is, tracks files in
// it.
func (g Git) TrackedFolder(ctx context.Context, dir string) bool {
	git := Git{Path: g.Path, Env: slices.DeleteFunc(slices.Clone(g.Env), func(variable string) bool {
		return strings.HasPrefix(variable, "GIT_")
	})}
	out, _ := git.Output(ctx, "-c", "safe.directory=*", "-C", dir, "ls-files")
	return out != ""
}

// resolve returns the real path of a name as git would see it. It joins paths without cleaning
// them, since .. after a symlink is not its lexical parent.
func (g Git) resolve(name string) (string, error) {
	if !filepath.IsAbs(name) {
		dir, err := g.dir()
		if err != nil {
			return "", err
		}
		name = dir + "/" + name
	}
	resolved, err := filepath.EvalSymlinks(name)
	if errors.Is(err, os.ErrNotExist) {
		return filepath.Clean(name), nil // a work tree that is yet to be made
	}
	return resolved, err
}

// dir is the folder that git is in after its -C options.
func (g Git) dir() (string, error) {
	dir, err := os.Getwd()
	for _, global := range g.Command.Globals {
		switch {
		case global.Name != "-C":
		case filepath.IsAbs(global.Value):
			dir, err = global.Value, nil
		default:
			dir += "/" + global.Value
		}
	}
	return dir, err
}
