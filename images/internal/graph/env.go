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

var reference = regexp.MustCompile(`\$(\$|[A-Za-z_]\w*|\{[A-Za-z_]\w*\})`)

// set adds a stage's variables. A map has no order, so a value may name any other variable of the
// stage; its own name means the value that it had before.
func (e environment) set(stage spec.Stage) error {
	before := maps.Clone(e)
	for _, name := range slices.Sorted(maps.Keys(stage.Env)) {
		value, err := expand(stage, before, []string{name})
		if err != nil {
			return err
		}
		e[name] = value
	}
	return nil
}

// expand returns the value of the last variable in a chain of references.
func expand(stage spec.Stage, before environment, chain []string) (string, error) {
	self := chain[len(chain)-1]
	var failure error
	value := reference.ReplaceAllStringFunc(stage.Env[self], func(match string) string {
		name := strings.Trim(match[1:], "{}")
		_, sibling := stage.Env[name]
		value, inherited := before[name]
		switch {
		case failure != nil:
		case name == "$":
			return "$"
		case sibling && !slices.Contains(chain, name):
			value, failure = expand(stage, before, append(slices.Clip(chain), name))
		case sibling && name != self:
			failure = stage.Errorf("env."+self, "%s and %s are defined by each other; spell one of them out", self, name)
		case !inherited:
			failure = stage.Errorf("env."+self, "%s uses %s, which the image does not set; spell its value out, or write $$ for a dollar sign", self, match)
		}
		const longest = 128 << 10 // what Linux lets one variable hold
		if len(value) > longest {
			failure = stage.Errorf("env."+self, "%s is longer than the 128 KiB that a variable can hold; put it in a file", name)
		}
		return value
	})
	return value, failure
}
