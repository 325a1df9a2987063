package startup

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/imgtool/imgtool/shim/gate"
)

// defineGit records an alias or function named git.
func (sh *shell) defineGit(byPath bool) {
	if d := (Definition{sh.file, byPath}); !slices.Contains(sh.Definitions, d) {
		sh.Definitions = append(sh.Definitions, d)
	}
}

func aliasWords(definition string) []string {
	return strings.FieldsFunc(definition, func(r rune) bool { return strings.ContainsRune(" \t\n\"'`;&|(){}<>=", r) })
}

// runsOtherGit reports whether a command's name is the path of another git than the shim. One that
// the image lacks counts too, since it may be mounted.
func (sh *shell) runsOtherGit(name string) bool {
	if !strings.Contains(name, "/git") || name == gate.Shim || !sh.budget.Spend(costPerPathByte*len(name)) {
		return false
	}
	f := sh.files.Resolve(sh.withHome(name)).File
	return isProgram(f) && strings.HasPrefix(path.Base(name), "git") || f == nil && path.Base(name) == "git"
}

// callsOtherGit reports whether a function's body runs another git than the shim, or hands the path
// of one to a command or a variable. A test for that git doesn't count, nor does a folder named
// git.
func (sh *shell) callsOtherGit(body *syntax.Stmt) (found bool) {
	sh.budget.Walk(body, func(node syntax.Node) bool {
		switch n := node.(type) {
		case *syntax.TestClause:
			return false
		case *syntax.CallExpr:
			words := slices.DeleteFunc(slices.Clone(n.Args), func(word *syntax.Word) bool {
				return slices.Contains([]string{"command", "exec", "env"}, word.Lit()) || strings.Contains(word.Lit(), "=")
			})
			if len(words) > 0 {
				name := sh.expand(words[0])
				found = found || sh.runsOtherGit(name)
				return name != "[" && name != "test"
			}
		case *syntax.Word:
			name := sh.expand(n)
			found = found || path.Base(name) == "git" && sh.runsOtherGit(name) && isProgram(sh.files.Resolve(sh.withHome(name)).File)
		}
		return true
	})
	return found
}
