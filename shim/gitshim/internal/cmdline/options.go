package cmdline

import (
	"cmp"
	"slices"
	"strings"
)

// Option is one option of a verb, as git understood it.
type Option struct {
	// Name is the long name without any no-, or the letter of an option that has no long name.
	Name string
	// Negated is set for --no-NAME, however that was spelled: commit's -n is verify, negated.
	Negated  bool
	Value    string
	HasValue bool
}

// String spells the option in full.
func (o Option) String() string {
	switch {
	case len(o.Name) == 1:
		return "-" + o.Name + o.Value
	case o.Negated:
		return "--no-" + o.Name
	case o.HasValue:
		return "--" + o.Name + "=" + o.Value
	}
	return "--" + o.Name
}

// Parsed is a verb's arguments.
type Parsed struct {
	Options  []Option
	Operands []string
	// Dashes counts the operands before --, and is -1 where there is no --.
	Dashes int
	// Help is set where git would print the verb's usage or miss a value, and change nothing.
	Help bool
	// Unknown are the options that the table lacks or finds ambiguous. They were read as taking no
	// value, so all that follows the first of them is a guess.
	Unknown []string
}

// Last returns the last of the options that has one of the names.
func (p Parsed) Last(names ...string) (Option, bool) {
	for _, o := range slices.Backward(p.Options) {
		if slices.Contains(names, o.Name) {
			return o, true
		}
	}
	return Option{}, false
}

// On reports whether any of the named options is given and not taken back.
func (p Parsed) On(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		o, given := p.Last(name)
		return given && !o.Negated
	})
}

// Parse reads a verb's arguments by its table, as git's parse-options does. For a verb with
// subcommands, verb is both words.
func Parse(verb string, args []string) Parsed {
	p := parser{table: table(verb), rest: args, Parsed: Parsed{Dashes: -1}}
	for len(p.rest) > 0 && !p.Help {
		arg := p.rest[0]
		p.rest = p.rest[1:]
		switch {
		case arg == "--":
			p.Dashes = len(p.Operands)
			p.Operands, p.rest = append(p.Operands, p.rest...), nil
		case arg == "--end-of-options":
			p.endOptions(verb)
		case arg == "--help", arg == "--help-all":
			p.help()
		case strings.HasPrefix(arg, "--"):
			p.long(arg)
		case len(arg) > 1 && arg[0] == '-':
			p.cluster(arg[1:])
		default:
			p.Operands = append(p.Operands, arg)
		}
	}
	return p.Parsed
}

type parser struct {
	Parsed
	table []spec
	rest  []string
}

func (p *parser) endOptions(verb string) {
	// Only checkout looks among its operands for a later --.
	if i := slices.Index(p.rest, "--"); i >= 0 && verb == "checkout" {
		p.Dashes = len(p.Operands) + i
		p.rest = slices.Concat(p.rest[:i], p.rest[i+1:])
	}
	p.Operands, p.rest = append(p.Operands, p.rest...), nil
}

// help notes a request for help, unless it follows an unknown option, whose value it might be.
func (p *parser) help() { p.Help = len(p.Unknown) == 0 }

func (p *parser) cluster(letters string) {
	for letters != "" && !p.Help {
		letter := letters[:1]
		letters = letters[1:]
		i := slices.IndexFunc(p.table, func(s spec) bool { return s.short == letter })
		switch {
		case i < 0 && letter == "h":
			p.help()
		case i < 0:
			p.Unknown = append(p.Unknown, "-"+letter)
		case p.table[i].value == noValue:
			p.add(p.table[i], false, "", false)
		default:
			p.add(p.table[i], false, letters, letters != "")
			return
		}
	}
}

func (p *parser) long(arg string) {
	name, value, hasValue := strings.Cut(arg[2:], "=")
	if s, inverted, found := p.find(name); found {
		p.add(s, inverted, value, hasValue)
	} else {
		p.Unknown = append(p.Unknown, "--"+name)
	}
}

// find returns the option that a long name or its only possible completion stands for, and
// whether the name inverts it.
func (p *parser) find(name string) (s spec, inverted, found bool) {
	if i := slices.IndexFunc(p.table, func(s spec) bool { return s.long == name }); i >= 0 && name != "" {
		return p.table[i], false, true
	}
	completions := 0
	for _, candidate := range p.table {
		if candidate.long == "" {
			continue
		}
		spellings := []string{candidate.long, "no-" + candidate.long}
		if positive, isNegative := strings.CutPrefix(candidate.long, "no-"); isNegative {
			spellings = append(spellings, positive)
		}
		if slices.Contains(spellings, name) {
			return candidate, true, true
		}
		if i := slices.IndexFunc(spellings, func(full string) bool { return strings.HasPrefix(full, name) }); i >= 0 {
			s, inverted = candidate, i > 0
			completions++
		}
	}
	return s, inverted, completions == 1
}

func (p *parser) add(s spec, inverted bool, value string, hasValue bool) {
	if s.value == needsValue && !inverted && !hasValue {
		if len(p.rest) == 0 {
			p.help() // or, for branch --contains and its like, a listing
			return
		}
		value, hasValue, p.rest = p.rest[0], true, p.rest[1:]
	}
	name, negative := strings.CutPrefix(s.long, "no-")
	p.Options = append(p.Options, Option{
		Name: cmp.Or(name, s.short), Negated: negative != inverted, Value: value, HasValue: hasValue,
	})
}
