package graph

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/util/system"

	"github.com/imgtool/imgtool/images/internal/spec"
)

type environment map[string]string

func environmentOf(list []string) environment {
	env := environment{"PATH": system.DefaultPathEnvUnix}
	for _, entry := range list {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

func (e environment) list() []string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(e)) {
		list = append(list, name+"="+e[name])
	}
	return list
}

func (e environment) options() []llb.RunOption {
	var options []llb.RunOption
	for _, name := range slices.Sorted(maps.Keys(e)) {
		options = append(options, llb.AddEnv(name, e[name]))
	}
	return options
}

// loginScript is the script that restores PATH in a login shell. It sorts before the gate's, which
// then puts the gate in front.
const loginScript = "/etc/profile.d/01-path.sh"

// keepPathAtLogin undoes what Debian's /etc/profile does to a PATH that a spec or the base has set,
// since agents run bash -lc.
func (g *Graph) keepPathAtLogin() {
	stages := g.in.Spec.Stages
	if g.baseEnv["PATH"] == system.DefaultPathEnvUnix && !slices.ContainsFunc(stages, func(s spec.Stage) bool { return s.Env["PATH"] != "" }) {
		return
	}
	script := "export PATH='" + strings.ReplaceAll(g.env["PATH"], "'", `'\''`) + "'\n"
	last := stages[len(stages)-1]
	last.Files = []spec.File{{To: loginScript, Content: []byte(script)}}
	g.copyFiles(last)
}

var reference = regexp.MustCompile(`\$(\$|[A-Za-z_]\w*|\{[A-Za-z_]\w*\})`)

// longestValue is what Linux lets one variable hold.
const longestValue = 128 << 10

// set adds a stage's variables. A map has no order, so a value may name any other variable of the
// stage; its own name means the value that it had before.
func (e environment) set(stage spec.Stage) error {
	x := expansion{stage: stage, before: e, done: environment{}, begun: map[string]bool{}}
	for _, name := range slices.Sorted(maps.Keys(stage.Env)) {
		if _, err := x.value(name); err != nil {
			return err
		}
	}
	maps.Copy(e, x.done)
	return nil
}

type expansion struct {
	stage        spec.Stage
	before, done environment
	begun        map[string]bool
}

func (x expansion) value(name string) (string, error) {
	if value, ok := x.done[name]; ok {
		return value, nil
	}
	x.begun[name] = true
	var value strings.Builder
	text, from := x.stage.Env[name], 0
	for _, at := range append(reference.FindAllStringIndex(text, -1), []int{len(text), len(text)}) {
		part, err := x.resolve(name, text[at[0]:at[1]])
		if err != nil {
			return "", err
		}
		value.WriteString(text[from:at[0]] + part)
		from = at[1]
		if value.Len() > longestValue {
			return "", x.stage.Errorf("env."+name, "this is past the 128 KiB that a variable can hold; put it in a file")
		}
	}
	x.done[name] = value.String()
	return x.done[name], nil
}

// resolve expands ref, which occurs in the value of the variable that user names.
func (x expansion) resolve(user, ref string) (string, error) {
	if ref == "" || ref == "$$" {
		return strings.TrimPrefix(ref, "$"), nil
	}
	name := strings.Trim(ref, "${}")
	if _, sibling := x.stage.Env[name]; sibling && name != user {
		if _, done := x.done[name]; x.begun[name] && !done {
			return "", x.stage.Errorf("env."+user, "%s and %s are defined by each other; spell one of them out", user, name)
		}
		return x.value(name)
	}
	value, inherited := x.before[name]
	if !inherited {
		return "", x.stage.Errorf("env."+user, "%s uses %s, which the image does not set; spell its value out, or write $$ for a dollar sign", user, ref)
	}
	return value, nil
}
