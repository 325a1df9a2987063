package realgit

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ExecPathVariable names the folder that git puts first on the PATH of all that it starts.
const ExecPathVariable = "GIT_EXEC_PATH"

// OwnExecPath returns the folder of the programs that came with git, whatever the command sets.
func (g Git) OwnExecPath(ctx context.Context) (string, error) {
	// Looking in the usual places spares git submodule and git lfs a process.
	if program, err := filepath.EvalSymlinks(g.Path); err == nil {
		for _, usual := range []string{"../../lib/git-core", "../../libexec/git-core"} {
			if dir := filepath.Join(program, usual); isProgram(dir + "/git-submodule") {
				return dir, nil
			}
		}
	}
	out, _, err := Git{Path: g.Path, Env: g.Env}.Run(ctx, []string{ExecPathVariable + "="}, "--exec-path")
	return strings.TrimSuffix(out, "\n"), err
}

// ExecPath returns the exec path that the command would run with.
func (g Git) ExecPath(ctx context.Context) (string, error) {
	if dir, given := g.Command.Global("--exec-path"); given {
		return dir, nil
	}
	if dir := g.Getenv(ExecPathVariable); dir != "" {
		return dir, nil
	}
	return g.OwnExecPath(ctx)
}

// Program returns the file git-VERB that git would run, or nothing if it finds none.
func (g Git) Program(ctx context.Context, verb string) (string, error) {
	execPath, err := g.ExecPath(ctx)
	if err != nil {
		return "", err
	}
	for _, dir := range slices.Concat(filepath.SplitList(execPath), filepath.SplitList(g.Getenv("PATH"))) {
		name := filepath.Join(dir, "git-"+verb)
		if !filepath.IsAbs(name) {
			if name, err = g.resolve(name); err != nil {
				continue
			}
		}
		if !strings.Contains(verb, "/") && isProgram(name) {
			return name, nil
		}
	}
	return "", nil
}

func isProgram(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o100 != 0
}

// Correction returns the verb that autocorrect would run in place of one that doesn't exist.
func (g Git) Correction(ctx context.Context, typo string) (string, bool) {
	// Git offers a single verb in just the cases in which it would run that verb.
	_, stderr, _ := g.Run(ctx, Untranslated(), "-c", "help.autocorrect=0", typo)
	_, verb, found := strings.Cut(stderr, "\nThe most similar command is\n\t")
	return strings.TrimSuffix(verb, "\n"), found
}
