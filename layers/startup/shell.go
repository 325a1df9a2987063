package startup

import (
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

const (
	profileFolder = "/etc/profile.d"
	// maxWork bounds the time spent on one shell, in bytes of script. The costs of the other steps
	// are in the same unit.
	maxWork         = 16 << 20
	scriptCost      = 4096
	costPerPathByte = 16
)

var (
	definesGit = regexp.MustCompile(`(?:^|[;&|{)]|\b(?:then|else|do))\s*(?:alias\s+["']?git["']?=|function\s+git\b(?:[\s({]|$)|git\s*\(\s*\)|hash\s+-p\s+\S+\s+git\b)`)
	gitByPath  = regexp.MustCompile(`/[\w./-]*/git\b`)
	// listsFolder matches the folder or a pattern in it, as a loop names it, and not one of its files.
	listsFolder = regexp.MustCompile(`^[^#]*/etc/profile\.d"?(?:/"?\*|/?(?:[\s);]|$))`)
)

// shell is the state of one shell as it reads its scripts.
type shell struct {
	Outcome
	files      *tree.Tree
	workingDir string
	variables  variables
	work       int
	reading    []string
	setPath    bool
}

func newShell(files *tree.Tree, workingDir string, env variables) *shell {
	return &shell{files: files, workingDir: workingDir, variables: maps.Clone(env)}
}

func (sh *shell) start(ctx context.Context, scripts []string) Outcome {
	for _, script := range scripts {
		name := sh.variables.expand(script)
		sh.setPath = false
		if sh.source(ctx, name); sh.setPath && sh.Git != "" {
			sh.Leaving = append(sh.Leaving, name)
		}
		if sh.work > maxWork {
			sh.TooLong = name
			break
		}
	}
	return sh.Outcome
}

func (sh *shell) source(ctx context.Context, name string) {
	if !path.IsAbs(name) || sh.work > maxWork || slices.Contains(sh.reading, name) {
		return
	}
	route := sh.files.Resolve(name)
	f := route.File
	switch sh.work += scriptCost; {
	case route.Dispute != nil:
		sh.Unread = append(sh.Unread, Unread{Name: name, Route: route})
		return
	case f == nil || !f.Mode.IsRegular():
		return
	case f.Path == gate.Profile:
		sh.assign("PATH", gate.Bin+":"+strings.TrimPrefix(sh.variables["PATH"], gate.Bin+":"), f)
		return
	case len(sh.reading) > 0 && !IsScript(name):
		// A script that another one names would cost a second reading of its layer.
		return
	}
	text, err := sh.files.Contents(ctx, f)
	if err != nil {
		sh.Unread = append(sh.Unread, Unread{name, route, err})
		return
	}
	sh.reading = append(sh.reading, name)
	for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", "")) {
		sh.work += len(line)
		if line = strings.TrimSpace(line); sh.work <= maxWork && !strings.HasPrefix(line, "#") {
			sh.follow(ctx, line, f)
		}
	}
	sh.reading = sh.reading[:len(sh.reading)-1]
}

func (sh *shell) follow(ctx context.Context, line string, script *tree.File) {
	if strings.Contains(line, "git") && definesGit.MatchString(line) {
		byPath := slices.ContainsFunc(gitByPath.FindAllString(line, -1), func(git string) bool { return git != gate.Shim })
		if d := (Definition{script, byPath}); !slices.Contains(sh.Definitions, d) {
			sh.Definitions = append(sh.Definitions, d)
		}
	}
	// Red Hat's /etc/bashrc has the same loop as /etc/profile.
	if name := sh.reading[len(sh.reading)-1]; (name == SystemProfile || name == "/etc/bashrc") && listsFolder.MatchString(line) {
		for _, name := range sh.files.Names(profileFolder) {
			if strings.HasSuffix(name, ".sh") {
				sh.source(ctx, path.Join(profileFolder, name))
			}
		}
	}
	for _, words := range commands(line) {
		if len(words) > 1 && slices.Contains([]string{".", `\.`, "source"}, words[0]) {
			sh.source(ctx, sh.variables.expand(words[1]))
		}
		for _, word := range assignments(words) {
			if sh.work > maxWork {
				return
			}
			name, value, _ := strings.Cut(word, "=")
			if plain, appends := strings.CutSuffix(name, "+"); appends {
				name, value = plain, "${"+plain+"}"+value
			}
			sh.assign(name, sh.variables.expand(value), script)
		}
	}
}

func (sh *shell) assign(name, value string, script *tree.File) {
	sh.variables[name] = value
	if sh.work += len(value); name != "PATH" {
		return
	}
	sh.setPath = true
	sh.work += costPerPathByte * len(value)
	if git := sh.otherGit(); git != sh.Git {
		sh.Git, sh.Setter = git, script
	}
}

// otherGit returns the first git on the shell's PATH, unless that is the shim.
func (sh *shell) otherGit() string {
	for folder := range strings.SplitSeq(sh.variables["PATH"], ":") {
		if !path.IsAbs(folder) {
			folder = path.Join("/", sh.workingDir, folder)
		}
		if folder == gate.Bin {
			return ""
		}
		if f := sh.files.Resolve(folder + "/git").File; f != nil && f.Mode.IsRegular() && f.Mode&0o111 != 0 {
			if f.Path == gate.Shim {
				return ""
			}
			return path.Join(folder, "git")
		}
	}
	return ""
}
