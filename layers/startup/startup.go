// Package startup follows what an image's shell start-up scripts do to PATH. It parses them and
// runs nothing: it takes every branch, and passes over what it can't expand.
package startup

import (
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

// A login bash reads the first of these that exists.
var userProfiles = []string{".bash_profile", ".bash_login", ".profile"}

// Outcome is what one way of starting a shell comes to.
type Outcome struct {
	// Git is the git that ends up ahead of the shim, if any, and Setter the script that put it
	// there.
	Git    string
	Setter *tree.File
	// Leaving are the scripts that the shell itself reads, and that set PATH with another git
	// first.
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
		slices.Contains([]string{"profile", "bashrc", "bash.bashrc", ".bashrc", ".bash_aliases"}, base)
}

// Follow starts a login bash, an interactive one, one that runs a script, and an interactive sh,
// each with the gate first on PATH. The home is the account's, which the config's HOME overrides.
func Follow(ctx context.Context, files *tree.Tree, config v1.Config, home string) []Outcome {
	env := map[string]string{"HOME": home}
	for _, entry := range config.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	env["PATH"] = gate.Bin + ":" + env["PATH"]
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
	} {
		sh := shell{
			ctx: ctx, files: files, workingDir: config.WorkingDir,
			variables: maps.Clone(env), functions: map[string][]*function{},
		}
		outcomes = append(outcomes, sh.start(scripts))
	}
	return outcomes
}
