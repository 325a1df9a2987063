// Package startup follows what an image's entrypoint and its shells' start-up scripts do to PATH. It
// parses them and runs nothing: it takes every branch, and says where it can't see.
package startup

import (
	"context"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

// SystemProfile is the first script of a login shell.
const SystemProfile = "/etc/profile"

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
// config's HOME overrides.
func Follow(ctx context.Context, files *tree.Tree, config v1.Config, home string) []Outcome {
	env := newShell(ctx, files, config, home).variables
	userProfile := ""
	for _, name := range slices.Backward(userProfiles) {
		if files.Resolve(path.Join("/", env["HOME"], name)).File != nil {
			userProfile = "~/" + name
		}
	}
	var outcomes []Outcome
	for _, scripts := range [][]string{
		{SystemProfile, userProfile, env["BASH_ENV"]},
		{"/etc/bash.bashrc", "~/.bashrc"},
		{env["BASH_ENV"]},
		{env["ENV"]},
		{"~/.zshenv", "~/.zprofile", "~/.zlogin"},
		{"~/.zshenv", "~/.zshrc"},
		{"~/.zshenv"},
	} {
		outcomes = append(outcomes, newShell(ctx, files, config, home).start(scripts))
	}
	return outcomes
}

func newShell(ctx context.Context, files *tree.Tree, config v1.Config, home string) *shell {
	env := map[string]string{"HOME": home}
	for _, entry := range config.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	env["PATH"] = gate.Bin + ":" + env["PATH"]
	return &shell{ctx: ctx, files: files, workingDir: config.WorkingDir, variables: env, functions: map[string][]*function{}}
}
