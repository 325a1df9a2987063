package startup

import (
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

// Entrypoint is what an image's own entrypoint does on the way to the command.
type Entrypoint struct {
	// Handovers has an entry for each way in which the entrypoint may end.
	Handovers []Handover
	// Programs are those that it may start, as it names them.
	Programs []string
	// Scripts holds its shell scripts by path, and Rechecked those that change if each handover is
	// to go through gate.RecheckFlag. Args and Cmd are the config's with that change.
	Scripts, Rechecked map[string]string
	Args, Cmd          []string
}

// Handover is the start of the command, or of a program that can't be followed.
type Handover struct {
	// Outcome says which git comes first at that point. Its Setter is nil if that is the config.
	Outcome
	// Program is empty for the command itself.
	Program string
	// scriptNames are the variables that say which start-up scripts a shell reads.
	scriptNames map[string]string
}

// process is the part of a shell's state that only an entrypoint has.
type process struct {
	found *findings
	// arguments lists each value that "$@" may have.
	arguments [][]word
	// text is the running code, unless that can't be edited.
	text *editable
	// namesPath is set if a script has named PATH since the gate last checked it. That alone calls for
	// a recheck, since not every change is seen.
	namesPath bool
	// aside is set in the config's own command, and in what a script runs beside the container's. Such
	// a process is free to be any program, so only the git that it gets counts.
	aside bool
}

type findings struct {
	Entrypoint
	// rechecks are the places that need one.
	rechecks map[place]bool
	// reached counts the handovers that are not aside.
	reached int
	// runsCommand is set if a handover is the command's. instead lists those to a program that doesn't
	// get the command, and so takes its place.
	runsCommand bool
	instead     []int
}

// word is one argument of a process.
type word struct {
	text string
	// isCommand marks the word that stands for the container's command and all its arguments.
	isCommand bool
	// at is where a recheck would go ahead of this word. It is zero if none can.
	at place
}

// FollowEntrypoint follows the programs and scripts that come after the gate's entrypoint: on the
// way to any command, and then through the config's own.
func FollowEntrypoint(ctx context.Context, files *tree.Tree, config v1.Config, home string) Entrypoint {
	sh := newShell(ctx, files, config.WorkingDir, variablesOf(config, home))
	sh.found = &findings{Entrypoint: Entrypoint{Scripts: map[string]string{}}, rechecks: map[place]bool{}}
	var argv []word
	for i, arg := range slices.Concat(config.Entrypoint, config.Cmd) {
		argv = append(argv, word{text: arg, at: place{argument: i + 1}})
	}
	own := len(config.Entrypoint)
	sh.exec(append(argv[:own:own], word{text: unknown, isCommand: true, at: place{argument: own + 1}}))
	for _, i := range sh.found.instead {
		if sh.found.runsCommand {
			sh.found.Handovers[i].Program = ""
		}
	}
	if sh.aside = true; len(config.Cmd) > 0 {
		sh.exec(argv)
	}
	if sh.budget.Exhausted() {
		sh.found.Handovers, sh.found.rechecks = append(sh.found.Handovers, Handover{Program: "scripts that are too long"}), nil
	}
	sh.found.addRechecks(config)
	return sh.found.Entrypoint
}

var systemPath = regexp.MustCompile(`^/(usr/)?(s?bin|lib[^/]*|share|etc)/`)

// interpreters take the container's command as their own arguments, and so are the command.
var interpreters = []string{"git", "node", "php", "python", "python3", "ruby"}

// exec follows one process. The shell's own state stays as it is.
func (sh *shell) exec(argv []word) {
	if len(argv) == 0 || !sh.budget.Spend(scriptCost+len(argv)) {
		return
	}
	defer sh.fork()()
	program, rest := argv[0], argv[1:]
	if program.isCommand {
		sh.found.runsCommand = true
		sh.handOver(program, "")
		return
	}
	sh.found.Programs = append(sh.found.Programs, program.text)
	name := path.Base(program.text)
	// Whatever comes before the gate's entrypoint, that checks the outcome.
	recheck := slices.IndexFunc(argv, func(w word) bool { return w.text == gate.Entrypoint })
	switch wrapper, wraps := wrappers[name]; {
	case recheck >= 0:
		sh.putGateFirst()
		sh.namesPath, sh.Definitions = false, nil
		if rest = argv[recheck+1:]; len(rest) > 0 && (rest[0].text == gate.RecheckFlag || rest[0].text == "--") {
			rest = rest[1:]
		}
		if len(rest) > 0 {
			// Its place has a recheck, and another there would mend nothing more.
			sh.exec(append([]word{{text: rest[0].text, isCommand: rest[0].isCommand}}, rest[1:]...))
		}
	case slices.Contains(shells, name):
		sh.execShell(program, rest)
	case wraps && wrapper.matches(rest):
		sh.exec(wrapper.command(sh, rest))
	case slices.Contains(interpreters, name) && len(rest) > 0 && rest[0].isCommand:
		sh.handOver(program, "")
	default:
		sh.execFile(program, rest)
	}
}

// execFile follows the interpreter that a program's #! line names, if it has one.
func (sh *shell) execFile(program word, rest []word) {
	f := sh.lookUp(program.text)
	if sh.aside && f != nil && systemPath.MatchString(f.Path) {
		f = nil // Scripts such as service set their own PATH, for no agent.
	}
	line, _, _ := strings.Cut(sh.readScript(f), "\n")
	interpreter, isScript := strings.CutPrefix(line, "#!")
	if !isScript && line != "" && !strings.Contains(line, "\x00") {
		interpreter = "sh"
	}
	var argv []word
	for text := range strings.FieldsSeq(interpreter) {
		argv = append(argv, word{text: text, at: program.at})
	}
	if !slices.ContainsFunc(argv, func(w word) bool { return slices.Contains(shells, path.Base(w.text)) }) {
		if !sh.aside && !slices.ContainsFunc(rest, mayHoldCommand) && !mayHoldCommand(program) {
			sh.found.instead = append(sh.found.instead, len(sh.found.Handovers))
		}
		sh.handOver(program, program.text)
		return
	}
	sh.exec(slices.Concat(argv, []word{{text: f.Path}}, rest))
}

func mayHoldCommand(w word) bool { return strings.Contains(w.text, unknown) }

// lookUp finds a program as a shell does. It returns nil unless all runtimes have the same one.
func (sh *shell) lookUp(name string) *tree.File {
	folders := []string{""}
	if !strings.Contains(name, "/") {
		folders = strings.Split(sh.variables["PATH"], ":")
	}
	for _, folder := range folders {
		if f := sh.resolve(path.Join(folder, name)); isProgram(f) {
			return f
		}
	}
	return nil
}

func (sh *shell) resolve(name string) *tree.File {
	if name = sh.withHome(name); !path.IsAbs(name) {
		name = path.Join("/", sh.workingDir, name)
	}
	if route := sh.files.Resolve(name); sh.budget.Spend(costPerPathByte*len(name)) && route.Dispute == nil {
		return route.File
	}
	return nil
}

// readScript returns "" for a binary, and for a file that can't be read.
func (sh *shell) readScript(f *tree.File) string {
	if f == nil || f.Machine != 0 {
		return ""
	}
	text, _ := sh.files.Contents(sh.ctx, f)
	return text
}

// handOver records the state in which a program or the command starts.
func (sh *shell) handOver(first word, program string) {
	h := Handover{Outcome: sh.outcome(), scriptNames: map[string]string{}}
	for _, name := range []string{"HOME", "BASH_ENV", "ENV", rcFile} {
		if value, set := sh.variables[name]; set {
			h.scriptNames[name] = value
		}
	}
	if !sh.aside {
		if h.Program = program; strings.Contains(program, unknown) {
			h.Program = "a program that it chooses at launch"
		}
		sh.found.reached++
	}
	sh.found.Handovers = append(sh.found.Handovers, h)
	if (sh.Git != "" || len(sh.Definitions) > 0 || sh.namesPath && !sh.aside) && first.at != (place{}) {
		sh.found.rechecks[first.at] = true
	}
}

// fork saves the state that a child process can't change, and returns the function that restores it.
func (sh *shell) fork() (restore func()) {
	parent := *sh
	sh.budget.Spend(costPerPathByte * (len(sh.variables) + len(sh.functions)))
	sh.variables, sh.functions, sh.shadowed = maps.Clone(sh.variables), maps.Clone(sh.functions), maps.Clone(sh.shadowed)
	return func() {
		parent.budget = sh.budget
		*sh = parent
	}
}
