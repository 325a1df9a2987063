// Package cmdline reads git command lines as git reads them: the global options, a verb's own
// options from its table, and the text of an alias. It is pure.
package cmdline

import (
	"slices"
	"strings"
)

// Command is a command line, split at its verb.
type Command struct {
	// Globals are the options before the verb.
	Globals []Global
	// Verb is empty where git runs none, as for git --html-path.
	Verb string
	Args []string
	// Unknown is the global option at which reading stopped, if there is one.
	Unknown string
}

// Global is one option before the verb.
type Global struct {
	Name, Value string
	// Words spell the option as it was given.
	Words []string
}

// Split reads the arguments that follow the word git. Global options neither abbreviate nor
// cluster.
func Split(args []string) Command {
	var c Command
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		name, value, attached := strings.Cut(args[0], "=")
		words := 1
		switch kind := globalKind(name); {
		case kind == query, name == "--exec-path" && !attached:
			return c
		case kind == separate && !attached, kind == valued && !attached:
			if len(args) == 1 {
				return c
			}
			value, words = args[1], 2
		case kind == valued, kind == flag && !attached:
		default:
			c.Unknown = args[0]
			return c
		}
		c.Globals = append(c.Globals, Global{Name: name, Value: value, Words: args[:words]})
		args = args[words:]
	}
	if len(args) > 0 {
		c.Verb, c.Args = args[0], args[1:]
	}
	return c
}

type kind int

const (
	unknown  kind = iota
	query         // prints something and runs no verb
	flag          // takes no value
	separate      // takes the next word
	valued        // takes =VALUE or the next word
)

func globalKind(name string) kind {
	switch name {
	case "-h", "--help", "-v", "--version", "--html-path", "--man-path", "--info-path", "--list-cmds":
		return query
	case "-p", "--paginate", "-P", "--no-pager", "--bare", "--no-replace-objects", "--no-lazy-fetch",
		"--no-optional-locks", "--no-advice", "--literal-pathspecs", "--no-literal-pathspecs",
		"--glob-pathspecs", "--noglob-pathspecs", "--icase-pathspecs":
		return flag
	case "-C", "-c", "--shallow-file":
		return separate
	case "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source", "--super-prefix", "--exec-path":
		return valued
	}
	return unknown
}

// Global returns the last value of a global option.
func (c Command) Global(name string) (string, bool) {
	for _, g := range slices.Backward(c.Globals) {
		if g.Name == name {
			return g.Value, true
		}
	}
	return "", false
}

// GlobalWords returns the global options as they were given, without the named ones.
func (c Command) GlobalWords(without ...string) []string {
	var words []string
	for _, g := range c.Globals {
		if !slices.Contains(without, g.Name) {
			words = append(words, g.Words...)
		}
	}
	return words
}

// Expand returns the command with its verb replaced by the text of an alias that is no shell
// command. Text that git refuses gives a command without a verb.
func (c Command) Expand(alias string) Command {
	expanded := Split(aliasWords(alias))
	expanded.Globals = slices.Concat(c.Globals, expanded.Globals)
	expanded.Args = slices.Concat(expanded.Args, c.Args)
	return expanded
}

// aliasWords splits an alias into words as git does. Unlike in a shell, white space at either end
// makes an empty word.
func aliasWords(text string) []string {
	const space = " \t\n\r"
	var words []string
	var word []byte
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote == 0 && strings.IndexByte(space, c) >= 0:
			words, word = append(words, string(word)), nil
			i = len(text) - len(strings.TrimLeft(text[i:], space)) - 1
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case c == quote:
			quote = 0
		case c == '\\' && quote != '\'':
			i++
			if i == len(text) {
				return nil
			}
			word = append(word, text[i])
		default:
			word = append(word, c)
		}
	}
	if quote != 0 {
		return nil
	}
	return append(words, string(word))
}
