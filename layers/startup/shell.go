package startup

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/layers/internal/script"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

const profileFolder = "/etc/profile.d"

// What each step takes of a shell's budget.
const (
	scriptCost      = 4096
	patternCost     = 256
	costPerPathByte = 16
)

// shell is the state of one shell as it reads its scripts.
type shell struct {
	// Outcome has unknown as its Git until the shell has ended.
	Outcome
	ctx        context.Context //nolint:containedctx // a shell lasts for one call of Follow
	files      *tree.Tree
	workingDir string
	variables  map[string]string
	// functions has every definition of a name, since each may be in a branch of its own.
	functions map[string][]*function
	budget    script.Budget
	// reading are the scripts being read, the innermost last.
	reading []*openScript
	// file holds the code that is running, and shadowed what its local variables hide.
	file     *tree.File
	shadowed map[string]string
	setPath  bool
	// speculating is set in code that may never run.
	speculating bool
	// gateMentions counts how often a script has named the gate's folder or run the gate's script.
	gateMentions int
	// process is empty unless the shell is following an entrypoint.
	process
}

// openScript is a script that a shell is reading.
type openScript struct {
	name string
	// listsProfiles is set once it has named /etc/profile.d, as it does to loop over that folder.
	listsProfiles bool
	// readProfiles is set for the rest of that loop, which may have a second branch.
	readProfiles bool
	// left is the worst state in which the script may have ended early.
	left finding
}

func (sh *shell) start(scripts []string) Outcome {
	for _, name := range scripts {
		name = sh.withHome(sh.expandText(name))
		sh.setPath = false
		sh.source(name)
		if sh.setPath && sh.Git != "" {
			sh.Leaving = append(sh.Leaving, name)
		}
		if sh.budget.Exhausted() {
			sh.TooLong = name
			break
		}
	}
	return sh.outcome()
}

func (sh *shell) outcome() Outcome {
	o := sh.Outcome
	if o.Git == unknown {
		o.Git, o.Unknown = "", true
	}
	return o
}

// runUnknown stands for code that is not followed, which may put anything first on PATH. Code that
// may never run doesn't count, or every function with an eval would.
func (sh *shell) runUnknown() {
	if !sh.speculating {
		sh.set("PATH", unknown+":"+strings.TrimPrefix(sh.variables["PATH"], unknown+":"))
	}
}

func (sh *shell) source(name string) {
	if !path.IsAbs(name) || !sh.budget.Spend(scriptCost+costPerPathByte*len(name)) ||
		slices.ContainsFunc(sh.reading, func(s *openScript) bool { return s.name == name }) {
		return
	}
	route := sh.files.Resolve(name)
	f := route.File
	switch {
	case route.Dispute != nil:
		sh.Unread = append(sh.Unread, Unread{Name: name, Route: route})
		return
	case f == nil || !f.Mode.IsRegular():
		return
	case len(sh.reading) > 0 && !IsScript(name) && f.Path != gate.Profile:
		// Tools such as nvm and conda have scripts that are too intricate to follow.
		sh.runUnknown()
		return
	}
	outer := sh.file
	sh.file, sh.reading = f, append(sh.reading, &openScript{name: name})
	defer func() { sh.file, sh.reading = outer, sh.reading[:len(sh.reading)-1] }()
	if f.Path == gate.Profile {
		sh.putGateFirst()
		return
	}
	prompt := sh.variables["PROMPT_COMMAND"]
	text, err := sh.files.Contents(sh.ctx, f)
	if err == nil {
		if err = sh.eval(text); err != nil {
			// ErrUnreadable tells callers that the fault is the image's, and not its source's.
			err = fmt.Errorf("%w: %w", tree.ErrUnreadable, err)
		}
	}
	if err != nil {
		sh.Unread = append(sh.Unread, Unread{name, route, err})
	}
	sh.keep(sh.current().left)
	if command := sh.variables["PROMPT_COMMAND"]; command != prompt {
		sh.speculate(func() { sh.evalValue(command) })
	}
}

func (sh *shell) putGateFirst() {
	sh.set("PATH", gate.Bin+":"+strings.TrimPrefix(sh.variables["PATH"], gate.Bin+":"))
	sh.gateMentions++
}

// sourceUnknown reads /etc/profile.d if the current script has named that folder. Systems loop
// over it with a glob, run-parts, find or ls, and each loop ends in sourcing an unknown name.
func (sh *shell) sourceUnknown() {
	// Red Hat's /etc/bashrc has the same loop as /etc/profile.
	s := sh.current()
	if !s.listsProfiles || s.name != SystemProfile && s.name != "/etc/bashrc" {
		if !s.readProfiles {
			sh.runUnknown()
		}
		return
	}
	s.listsProfiles, s.readProfiles = false, true
	for _, name := range sh.files.Names(profileFolder) {
		if sh.budget.Spend(costPerPathByte*len(name)) && strings.HasSuffix(name, ".sh") {
			sh.source(path.Join(profileFolder, name))
		}
	}
}

func (sh *shell) current() *openScript { return sh.reading[len(sh.reading)-1] }

func (sh *shell) set(name, value string) {
	sh.variables[name] = value
	if !sh.budget.Spend(len(value)) || name != "PATH" || !sh.budget.Spend(costPerPathByte*len(value)) {
		return
	}
	sh.setPath = true
	if git := sh.otherGit(); git != sh.Git {
		sh.Git, sh.Setter = git, sh.file
	}
}

// otherGit returns the first git on the shell's PATH, unless that is the shim. Failing that, it
// returns unknown if an unknown folder comes before the shim.
func (sh *shell) otherGit() (git string) {
	for folder := range strings.SplitSeq(sh.variables["PATH"], ":") {
		if strings.Contains(folder, unknown) {
			git = unknown
			continue
		}
		if folder = sh.withHome(folder); !path.IsAbs(folder) && sh.budget.Spend(len(sh.workingDir)) {
			folder = path.Join("/", sh.workingDir, folder)
		}
		if folder == gate.Bin {
			return git
		}
		if f := sh.files.Resolve(folder + "/git").File; isProgram(f) {
			if f.Path == gate.Shim {
				return git
			}
			return path.Join(folder, "git")
		}
	}
	return git
}

func isProgram(f *tree.File) bool { return f != nil && f.Mode.IsRegular() && f.Mode&0o111 != 0 }
