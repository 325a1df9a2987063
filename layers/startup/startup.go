// Package startup follows what an image's entrypoint and its shells' start-up scripts do to PATH. It
// parses them and runs nothing: it takes every branch, and says where it can't see.
package startup

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

// SystemProfile is the first script of a login shell.
const SystemProfile = "/etc/profile"

// rcFile is bash's option for another .bashrc. Its value is kept among a shell's variables.
const rcFile = "--rcfile"

// maxEnvironments bounds the sets of variables with which the shells are started.
const maxEnvironments = 8

// A login bash reads the first of these that exists.
var userProfiles = []string{".bash_profile", ".bash_login", ".profile"}

// zshScripts are a user's. The system's have syntax that the parser lacks.
var zshScripts = []string{".zshenv", ".zprofile", ".zshrc", ".zlogin"}

// Outcome is what one way of starting a shell comes to.
type Outcome struct {
	// Git is the git that ends up ahead of the shim, if any, and Setter the script that put it
	// there.
	Git    string
	Setter *tree.File
	// Unknown is set in place of Git if Setter runs code or adds a folder that only a running shell
	// knows, and the gate is not put first afterwards.
	Unknown bool
	// Leaving are the scripts that the shell itself reads, and that set PATH in one of those ways.
	Leaving []string
	// Definitions are the aliases and functions named git.
	Definitions []Definition
	// Unread are the scripts whose effect is unknown.
	Unread []Unread
	// TooLong is the script at which the following was given up.
	TooLong string
}

// Definition is an alias or function named git.
type Definition struct {
	Script *tree.File
	// ByPath is set if it names another git than the shim by its path.
	ByPath bool
}

// Unread is a script that runtimes dispute, or else one that Err kept from being read.
type Unread struct {
	Name  string
	Route tree.Route
	Err   error
}

// IsScript tells whether Follow may read a file of that name, so that a tree.Reader should keep it.
func IsScript(name string) bool {
	base := path.Base(name)
	return path.Base(path.Dir(name)) == "profile.d" || slices.Contains(userProfiles, base) ||
		slices.Contains(zshScripts, base) || strings.HasSuffix(strings.TrimSuffix(base, ".sh"), "entrypoint") ||
		slices.Contains([]string{"profile", "bashrc", "bash.bashrc", ".bashrc", ".bash_aliases"}, base)
}

// Follow starts a login bash, an interactive one, one that runs a script, an interactive sh, and a
// zsh in those three ways, each with the gate first on PATH. The home is the account's, which the
// config's HOME overrides. It starts them again wherever the image's entrypoint names other scripts.
func Follow(ctx context.Context, files *tree.Tree, config v1.Config, home string) []Outcome {
	all := []map[string]string{variablesOf(config, home)}
	for _, h := range FollowEntrypoint(ctx, files, config, home).Handovers {
		env := maps.Clone(all[0])
		maps.Copy(env, h.scriptNames)
		if len(all) <= maxEnvironments && !slices.ContainsFunc(all, func(other map[string]string) bool { return maps.Equal(env, other) }) {
			all = append(all, env)
		}
	}
	var outcomes []Outcome
	for _, env := range all {
		outcomes = append(outcomes, startShells(ctx, files, config.WorkingDir, env)...)
	}
	if len(all) > maxEnvironments {
		outcomes = append(outcomes, Outcome{TooLong: "the entrypoint"})
	}
	return outcomes
}

func startShells(ctx context.Context, files *tree.Tree, workingDir string, env map[string]string) []Outcome {
	userProfile := ""
	for _, name := range slices.Backward(userProfiles) {
		if files.Resolve(path.Join("/", env["HOME"], name)).File != nil {
			userProfile = "~/" + name
		}
	}
	var outcomes []Outcome
	for _, scripts := range [][]string{
		{SystemProfile, userProfile, env["BASH_ENV"]},
		{"/etc/bash.bashrc", cmp.Or(env[rcFile], "~/.bashrc")},
		{env["BASH_ENV"]},
		{env["ENV"]},
		{"~/.zshenv", "~/.zprofile", "~/.zlogin"},
		{"~/.zshenv", "~/.zshrc"},
		{"~/.zshenv"},
	} {
		outcomes = append(outcomes, newShell(ctx, files, workingDir, env).start(scripts))
	}
	return outcomes
}

func variablesOf(config v1.Config, home string) map[string]string {
	env := map[string]string{"HOME": home}
	for _, entry := range config.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	env["PATH"] = gate.Bin + ":" + env["PATH"]
	return env
}

func newShell(ctx context.Context, files *tree.Tree, workingDir string, env map[string]string) *shell {
	return &shell{ctx: ctx, files: files, workingDir: workingDir, variables: maps.Clone(env), functions: map[string][]*function{}}
}
