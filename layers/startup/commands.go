package startup

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/imgtool/imgtool/layers/internal/script"
	"github.com/imgtool/imgtool/layers/tree"
)

// function is one definition of a shell function.
type function struct {
	body    *syntax.Stmt
	file    *tree.File
	text    *editable
	running bool
}

// eval follows a script's text, and returns an error if part of it could not be parsed.
func (sh *shell) eval(text string) error {
	outer := sh.text
	sh.text = nil
	stmts, err := sh.budget.Parse(text)
	sh.run(stmts...)
	sh.text = outer
	return err
}

// evalValue follows code that a script puts together. It may hold guessed values, so a failure to
// parse it is no fault of the script's.
func (sh *shell) evalValue(code string) {
	if sh.budget.Spend(scriptCost) {
		_ = sh.eval(code)
	}
}

func (sh *shell) run(stmts ...*syntax.Stmt) {
	for _, stmt := range stmts {
		sh.budget.Walk(stmt, sh.visit)
	}
}

// visit follows one node, and tells whether to go on to those below it.
func (sh *shell) visit(node syntax.Node) bool {
	switch n := node.(type) {
	case *syntax.Stmt:
		if call, ok := n.Cmd.(*syntax.CallExpr); ok && !n.Background {
			sh.noteProfiles(n)
			sh.command(n, call)
			return false
		}
		// A loop's input is written after the loop, and opened before it.
		for _, redirect := range n.Redirs {
			sh.noteProfiles(redirect)
		}
		if n.Background {
			sh.subshell(&syntax.Stmt{Cmd: n.Cmd})
		}
		return !n.Background
	case *syntax.BinaryCmd:
		if n.Op == syntax.AndStmt || n.Op == syntax.OrStmt {
			sh.run(n.X)
			sh.branch([]*syntax.Stmt{n.Y})
		} else {
			sh.subshell(n.X)
			// With lastpipe, the end of a pipeline runs in the shell itself.
			sh.speculate(func() { sh.run(n.Y) })
		}
	case *syntax.Subshell:
		sh.subshell(n.Stmts...)
	case *syntax.CoprocClause, *syntax.Redirect:
	case *syntax.Word:
		sh.noteProfiles(n)
	case *syntax.ForClause:
		if loop, ok := n.Loop.(*syntax.WordIter); ok {
			sh.noteProfiles(loop)
			sh.variables[loop.Name.Value] = unknown
		}
		sh.loop(n.Do)
	case *syntax.WhileClause:
		sh.run(n.Cond...)
		sh.loop(n.Do)
	case *syntax.DeclClause:
		sh.noteProfiles(n)
		var args []string
		for _, a := range n.Args {
			args = append(args, sh.assignment(a))
		}
		sh.declare(n.Variant.Value, args...)
	case *syntax.FuncDecl:
		sh.define(n)
	case *syntax.IfClause:
		var arms [][]*syntax.Stmt
		for ; n != nil; n = n.Else {
			arms = append(arms, slices.Concat(n.Cond, n.Then))
		}
		sh.branch(arms...)
	case *syntax.CaseClause:
		var arms [][]*syntax.Stmt
		for _, item := range n.Items {
			arms = append(arms, item.Stmts)
		}
		sh.branch(arms...)
	default:
		return true
	}
	return false
}

func (sh *shell) loop(body []*syntax.Stmt) {
	sh.branch(body)
	sh.current().readProfiles = false
}

// noteProfiles looks for /etc/profile.d or a pattern in it. One of its files doesn't count.
func (sh *shell) noteProfiles(root syntax.Node) {
	sh.budget.Walk(root, func(node syntax.Node) bool {
		_, rest, found := strings.Cut(script.Literal(node), profileFolder)
		if found && (rest == "" || rest == "/" || strings.HasPrefix(rest, "/*")) {
			sh.current().listsProfiles = true
		}
		return true
	})
}

func (sh *shell) command(stmt *syntax.Stmt, call *syntax.CallExpr) {
	var args []string
	for _, word := range call.Args {
		args = append(args, sh.expand(word))
	}
	// Before any other command, an assignment lasts only for that command.
	if len(args) == 0 || args[0] == "export" || args[0] == "readonly" {
		for _, a := range call.Assigns {
			sh.declare("export", sh.assignment(a))
		}
	}
	for len(args) > 0 && (args[0] == "builtin" || args[0] == "command") {
		args = args[1:]
	}
	if len(args) == 0 {
		return
	}
	words := call.Args[len(call.Args)-len(args):]
	name, args := args[0], args[1:]
	if len(sh.functions[name]) == 0 {
		sh.runCommand(call, name, words)
	} else if !sh.speculating {
		arguments := sh.expandArguments(words[1:])
		for _, f := range sh.functions[name] {
			sh.call(f, arguments)
		}
	}
	switch now := sh.finding(); {
	case name == "return" && sh.shadowed == nil, name == "exec" && len(args) > 0 && !sh.speculating:
		if s := sh.current(); now.worseThan(s.left) {
			s.left = now
		}
	case len(args) == 0:
	case name == "." || name == "source" || name == "eval":
		sh.include(stmt, name, args)
	case name == "trap" && args[len(args)-1] != "EXIT":
		sh.speculate(func() { sh.evalValue(args[0]) })
	case name == "hash" && args[0] == "-p" && slices.Contains(args, "git"):
		sh.defineGit(slices.ContainsFunc(args, sh.runsOtherGit))
	case name == "read":
		delete(sh.variables, args[len(args)-1])
	case name == "alias":
		for _, arg := range args {
			if strings.HasPrefix(arg, "git=") {
				sh.defineGit(slices.ContainsFunc(aliasWords(arg), sh.runsOtherGit))
			}
		}
	case slices.Contains([]string{"export", "readonly", "declare", "typeset", "local"}, name):
		sh.declare(name, args...)
	}
}

// include follows the code that eval or source runs, which may come from a here-document.
func (sh *shell) include(stmt *syntax.Stmt, name string, args []string) {
	// Debian's and Ubuntu's own .bashrc run these, which leave PATH alone.
	harmless := false
	sh.budget.Walk(stmt, func(node syntax.Node) bool {
		harmless = harmless || slices.Contains([]string{"dircolors", "lesspipe", "bash_completion"}, path.Base(script.Literal(node)))
		return true
	})
	target := args[0]
	if name == "eval" {
		target = strings.Join(args, " ")
		sh.evalValue(target)
	} else if !harmless {
		sh.source(sh.withHome(target))
	}
	unseen := strings.Contains(target, unknown) ||
		name != "eval" && (strings.Contains(target, "*") || !path.IsAbs(sh.withHome(target)))
	sh.budget.Walk(stmt, func(node syntax.Node) bool {
		if r, ok := node.(*syntax.Redirect); ok && r.Hdoc != nil {
			sh.evalValue(sh.expandParts(r.Hdoc.Parts, unescapeQuoted))
		}
		return true
	})
	if unseen && !harmless {
		sh.sourceUnknown()
	}
}

// assignment returns the argument that export would get for a node, such as NAME=VALUE.
func (sh *shell) assignment(a *syntax.Assign) string {
	value := sh.expand(a.Value)
	if a.Array != nil {
		var elements []string
		for _, element := range a.Array.Elems {
			elements = append(elements, sh.expand(element.Value))
		}
		value = strings.Join(elements, "\n")
	}
	switch {
	case a.Name == nil:
		return value
	case a.Naked || a.Index != nil:
		return a.Name.Value
	case a.Append:
		return a.Name.Value + "+=" + value
	}
	return a.Name.Value + "=" + value
}

func (sh *shell) declare(builtin string, args ...string) {
	for _, arg := range args {
		name, value, assigns := strings.Cut(arg, "=")
		name, appends := strings.CutSuffix(name, "+")
		before, known := sh.variables[name]
		if !known {
			before = unknown
		}
		if builtin == "local" {
			if sh.shadowed == nil {
				return // Outside a function it is an error.
			}
			if _, saved := sh.shadowed[name]; !saved {
				sh.shadowed[name] = before
			}
		}
		if appends {
			value = before + value
		}
		if assigns && sh.budget.Spend(len(arg)) {
			sh.set(name, value)
		}
	}
}

// define follows the body at once, since a hook, a key or unseen code may call it at any time.
func (sh *shell) define(decl *syntax.FuncDecl) {
	if decl.Name == nil || decl.Body == nil {
		return
	}
	name, f := script.Bytes(decl.Name.Value), &function{body: decl.Body, file: sh.file, text: sh.text}
	sh.functions[name] = append(sh.functions[name], f)
	sh.speculate(func() { sh.call(f, nil) })
	if sh.budget.Spend(len(name)) && name == "git" {
		sh.defineGit(sh.callsOtherGit(decl.Body))
	}
}

// call follows a function with $1 and its like unknown. With every branch taken, they would make a
// helper that adds a folder at either end of PATH seem to add each one in front.
func (sh *shell) call(f *function, arguments [][]word) {
	if !sh.budget.Spend(1) || f.running {
		return
	}
	file, shadowed, text, outer := sh.file, sh.shadowed, sh.text, sh.arguments
	sh.text, sh.arguments = f.text, arguments
	sh.file, sh.shadowed, f.running = f.file, map[string]string{}, true
	sh.run(f.body)
	for name, value := range sh.shadowed {
		if value == unknown {
			delete(sh.variables, name)
		} else {
			sh.set(name, value)
		}
	}
	sh.file, sh.shadowed, f.running = file, shadowed, false
	sh.text, sh.arguments = text, outer
}
