package startup

import (
	"slices"
	"strings"
)

// wrapper is a program that runs the rest of its arguments as a command.
type wrapper struct {
	// verb must be its first argument.
	verb string
	// valued are the options whose value is the next argument.
	valued []string
	// operands is the number of arguments between the options and the command.
	operands int
	// activates is set if it puts an environment's folder first on PATH.
	activates bool
	// assigns is set if it sets and unsets variables as env does.
	assigns bool
}

var (
	tini  = wrapper{valued: []string{"-p", "-e"}}
	conda = wrapper{verb: "run", activates: true, valued: []string{
		"-n", "--name", "-p", "--prefix", "--cwd", "-r", "--root-prefix", "-e", "--env", "-a", "--attach", "--label",
	}}
	wrappers = map[string]wrapper{
		"tini": tini, "tini-static": tini, "docker-init": tini,
		"dumb-init": {valued: []string{"-r", "--rewrite"}}, "catatonit": {},
		"nice": {valued: []string{"-n"}}, "nohup": {}, "setsid": {},
		"gosu": {operands: 1}, "su-exec": {operands: 1},
		"env":   {assigns: true, valued: []string{"-u", "--unset", "-C", "--chdir"}},
		"conda": conda, "mamba": conda, "micromamba": conda,
	}
)

func (w wrapper) matches(args []word) bool {
	return w.verb == "" || len(args) > 0 && args[0].text == w.verb
}

// command applies the wrapper's effect to the shell, and returns what it runs.
func (w wrapper) command(sh *shell, args []word) []word {
	if w.verb != "" {
		args = args[1:]
	}
	unseen := w.activates
	for operands := w.operands; len(args) > 0 && !args[0].isCommand; args = args[1:] {
		switch arg := args[0].text; {
		case strings.HasPrefix(arg, "-"):
			unseen = unseen || w.assigns && arg != "-S" && arg != "--"
			if slices.Contains(w.valued, arg) && len(args) > 1 && !args[1].isCommand {
				args = args[1:]
			}
			continue
		case w.assigns && strings.Contains(arg, "="):
			sh.declare("export", arg)
			continue
		case operands > 0:
			operands--
			continue
		}
		break
	}
	if unseen {
		sh.runUnknown()
	}
	return args
}
