package startup

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var (
	shells = []string{"sh", "bash", "dash", "ash", "ksh", "zsh"}
	// startNothing are builtins and utilities that run no other program, whatever their arguments.
	startNothing = strings.Fields(`. : [ alias break continue declare disown echo exit export false getopts hash kill let
		local mapfile popd printf pushd pwd read readonly return shopt source test trap true type typeset ulimit umask
		unalias unset wait basename cat chgrp chmod chown cp cut date dirname grep head id ln ls mkdir mv readlink rm
		sed sleep sort stat tail tee touch tr uname wc which whoami`)
	// activators are the shell functions of version managers, which change PATH.
	activators = strings.Fields("asdf conda deactivate fnm mamba micromamba module nvm pyenv rbenv rvm sdk spack workon")
)

// execShell follows a shell that an entrypoint starts, with a script or with -c. Follow covers the
// start-up scripts that it may read first.
func (sh *shell) execShell(program word, args []word) {
	inline := false
	for ; len(args) > 0 && strings.IndexAny(args[0].text, "-+") == 0; args = args[1:] {
		if option := args[0].text; (option == rcFile || option == "--init-file") && len(args) > 1 {
			args, sh.variables[rcFile] = args[1:], args[1].text
		} else if !strings.HasPrefix(option, "--") {
			inline = inline || strings.Contains(option, "c")
			if strings.HasSuffix(strings.ToLower(option), "o") && len(args) > 1 && !args[1].isCommand {
				args = args[1:]
			}
		}
	}
	if len(args) == 0 || args[0].isCommand || inline && args[0].text == unknown {
		sh.handOver(program, "")
		return
	}
	text, name, arguments := &editable{text: args[0].text}, program.text, args[1:]
	if inline {
		sh.file, text.argument = nil, args[0].at.argument
		// The next word is $0, unless it is the command, which then loses its first word to that.
		if len(arguments) > 0 && !arguments[0].isCommand {
			arguments = arguments[1:]
		}
	} else if sh.file = sh.resolve(args[0].text); sh.file == nil {
		sh.handOver(program, args[0].text)
		return
	} else {
		text = &editable{text: sh.readScript(sh.file), path: sh.file.Path}
		name, sh.found.Scripts[text.path] = text.path, text.text
		sh.variables["0"], sh.variables["BASH_SOURCE"] = text.path, text.path
	}
	if !inline && slices.ContainsFunc(sh.reading, func(s *openScript) bool { return s.name == text.path }) {
		sh.handOver(word{}, "") // It starts itself again, and ends in one of its other ways.
		return
	}
	stmts, whole := sh.budget.ParseWhole(text.text)
	if !whole || len(stmts) == 0 {
		sh.handOver(program, name)
		return
	}
	sh.reading, sh.functions = append(slices.Clip(sh.reading), &openScript{name: text.path}), map[string][]*function{}
	sh.arguments, sh.text, sh.namesPath = [][]word{arguments}, text, sh.namesPath || strings.Contains(text.text, "PATH")
	reached := sh.found.reached
	sh.run(stmts...)
	if sh.found.reached == reached && !sh.aside {
		// Each program that it starts has been judged, and none was seen to get the command.
		sh.Outcome = Outcome{}
		sh.handOver(word{}, name)
	}
}

// subshell follows code whose changes end with it. Only an entrypoint's matters, since it may start
// the command.
func (sh *shell) subshell(stmts ...*syntax.Stmt) {
	if len(sh.arguments) > 0 {
		defer sh.fork()()
		sh.run(stmts...)
	}
}

// runCommand follows a simple command of an entrypoint's script. A script hands over where it runs
// exec or passes its arguments on. Any other program runs aside, and may be the agent too.
func (sh *shell) runCommand(call *syntax.CallExpr, name string, words []*syntax.Word) {
	switch {
	case len(sh.arguments) == 0 || slices.Contains(startNothing, name) || strings.HasPrefix(name, "-"):
	case name == "cd":
		if folder := sh.withHome(sh.expand(words[len(words)-1])); path.IsAbs(folder) {
			sh.workingDir = folder
		} else {
			sh.workingDir = path.Join(sh.workingDir, folder)
		}
	case name == "set":
		if len(words) > 1 && (words[1].Lit() == "--" || words[1].Lit() == "-") {
			sh.arguments = slices.Concat(sh.arguments, sh.expandArguments(words[2:]))
		} else if len(words) > 1 && strings.IndexAny(words[1].Lit(), "-+") != 0 {
			sh.arguments = slices.Concat(sh.arguments, sh.expandArguments(words[1:]))
		}
	case name == "shift":
		for _, list := range sh.arguments {
			for i := 1; i < len(list) && sh.budget.Spend(scriptCost); i++ {
				sh.arguments = append(slices.Clip(sh.arguments), list[i:])
			}
		}
	case name == "eval":
		if sh.passesArguments(call) {
			sh.handOver(word{}, name)
		}
	case name == "exec":
		words = words[1:]
		for len(words) > 0 && strings.HasPrefix(words[0].Lit(), "-") {
			// A recheck would take the name that -a gives, so such an exec is left as it is.
			if words[0].Lit() != "--" {
				sh.handOver(word{}, "exec "+words[0].Lit())
				return
			}
			words = words[1:]
		}
		sh.startProgram(call, words, true)
	case slices.Contains(activators, name) && (len(words) < 2 || !slices.Contains([]string{"run", "exec"}, words[1].Lit())):
		sh.runUnknown()
	default:
		defer sh.fork()()
		// Without exec the name may be a function's, which a recheck could not start.
		isProgram := sh.lookUp(name) != nil || strings.Contains(name, "/") || isArguments(words[0]) && len(sh.functions) == 0
		if sh.aside = sh.aside || !sh.passesArguments(call); !isProgram && !isArguments(words[0]) && sh.Git != "" {
			sh.Git = unknown // Most such functions only print.
		}
		sh.startProgram(call, words, isProgram)
	}
}

func (sh *shell) startProgram(call *syntax.CallExpr, words []*syntax.Word, canRecheck bool) {
	defer sh.fork()()
	sh.speculating = false
	for _, a := range call.Assigns {
		sh.declare("export", sh.assignment(a))
	}
	for _, argv := range sh.expandArguments(words) {
		if !canRecheck && len(argv) > 0 {
			argv[0].at = place{}
		}
		sh.exec(argv)
	}
}

// expandArguments returns the words' values, once for each value that "$@" may have.
func (sh *shell) expandArguments(words []*syntax.Word) (all [][]word) {
	for _, arguments := range sh.arguments {
		var argv []word
		for _, w := range words {
			first := len(argv)
			if !sh.budget.Spend(scriptCost + costPerPathByte*len(arguments)) {
				return nil
			}
			if isArguments(w) {
				argv = append(argv, arguments...)
			} else {
				argv = append(argv, word{text: sh.expand(w)})
			}
			// A recheck goes where the word is used, so that the script's $1 stays as it is.
			if first < len(argv) {
				argv[first].at = sh.text.placeOf(w)
			}
		}
		all = append(all, argv)
	}
	return all
}

// isArguments tells whether a word is "$@" or one of its variants.
func isArguments(w *syntax.Word) bool {
	parts := w.Parts
	if quoted, ok := parts[0].(*syntax.DblQuoted); ok && len(parts) == 1 {
		parts = quoted.Parts
	}
	if len(parts) != 1 {
		return false
	}
	p, ok := parts[0].(*syntax.ParamExp)
	return ok && namesArguments(p) && p.Slice == nil && p.Repl == nil
}

func namesArguments(p *syntax.ParamExp) bool {
	return p.Param != nil && !p.Length && (p.Param.Value == "@" || p.Param.Value == "*")
}

func (sh *shell) passesArguments(call *syntax.CallExpr) (found bool) {
	sh.budget.Walk(call, func(node syntax.Node) bool {
		p, ok := node.(*syntax.ParamExp)
		found = found || ok && namesArguments(p)
		return true
	})
	return found
}
