package gitshim

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/gitshim/internal/effect"
	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
)

// Git puts its exec path, which holds a real git, ahead of PATH for all that it starts. It does so
// verbatim, so an exec path of SHIM:REAL puts the shim first and leaves git's own programs in
// reach. Nothing is written anywhere, and the variable only ever adds a check.
const execPathPrefix = realgit.ExecPathVariable + "="

// shimDir returns the folder in which the shim is installed as git.
func shimDir() string {
	if self, err := os.Executable(); err == nil && filepath.Base(self) == "git" {
		return filepath.Dir(self)
	}
	return gate.Bin
}

// withShimPath returns the command line and environment under which nested commands find the shim.
func (s *shim) withShimPath(ctx context.Context) (argv, env []string, err error) {
	execPath, err := s.git.ExecPath(ctx)
	if err != nil {
		return nil, nil, err
	}
	argv = s.argv
	if c := s.git.Command; len(c.Globals) > 0 {
		argv = slices.Concat(argv[:1], c.GlobalWords("--exec-path"), argv[1+len(c.GlobalWords()):])
	}
	env = slices.DeleteFunc(slices.Clone(s.git.Env), func(variable string) bool {
		return strings.HasPrefix(variable, execPathPrefix)
	})
	return argv, append(env, execPathPrefix+shimDir()+":"+execPath), nil
}

// withoutShimPath undoes withShimPath in a nested command, so that git's internal calls, such as
// the hard reset within git stash, go straight to the real git.
func withoutShimPath(env []string) []string {
	for i, variable := range env {
		if !strings.HasPrefix(variable, execPathPrefix) {
			continue
		}
		if execPath, found := strings.CutPrefix(variable, execPathPrefix+shimDir()+":"); found {
			env[i] = execPathPrefix + execPath
		}
	}
	return env
}

// isGitsOwnCall reports whether this is one of the internal calls that rebase and filter-branch
// make while the shim is on their exec path. It goes by the parent process and the form of the
// call.
func (s *shim) isGitsOwnCall(ctx context.Context) bool {
	c := s.git.Command
	if len(c.Globals) > 0 {
		return false
	}
	switch line := strings.Join(s.argv[1:], " "); {
	case line == "checkout-index -f -u -a", line == "clean -d -q -f -x",
		strings.HasPrefix(line, "update-ref -m filter-branch: delete -d "),
		strings.HasPrefix(line, "update-ref -d refs/original/"):
		return parentFile("comm") == "git-filter-bran\n" // the kernel keeps 15 bytes of a name
	case s.argv[0] != filepath.Join(shimDir(), "git"):
		return false // git starts git by its full path, and a shell by the word git
	}
	// The commit -n of a rebase always says whether to sign.
	_, saysSigning := cmdline.Parse("commit", c.Args).Last("gpg-sign")
	commits := c.Verb == "commit" && saysSigning
	maintains := c.Verb == "maintenance" && slices.Contains(c.Args, "--auto")
	return (commits || maintains) && s.parentVerb(ctx) == "rebase"
}

// parentFile returns a file of the parent process in /proc, or nothing if it can't be read.
func parentFile(name string) string {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(os.Getppid()) + "/" + name)
	return string(data)
}

// parentVerb returns the verb that the parent process runs, if that is git.
func (s *shim) parentVerb(ctx context.Context) string {
	if name := strings.TrimSpace(parentFile("comm")); name != "git" && name != filepath.Base(s.git.Path) {
		return ""
	}
	args := strings.Split(strings.TrimSuffix(parentFile("cmdline"), "\x00"), "\x00")[1:]
	// An emulator puts itself and the program's path first.
	for len(args) > 0 && filepath.Base(args[0]) == "git" {
		args = args[1:]
	}
	git := s.git
	git.Command = cmdline.Split(args)
	return effect.Verb(ctx, git)
}
