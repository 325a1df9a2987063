package startup

import (
	"os"
	"regexp"
	"slices"
	"strings"
)

// maxValue is the longest value that the kernel passes in one variable.
const maxValue = 128 << 10

var (
	token      = regexp.MustCompile(`[;&|)]|(?:"[^"]*"|'[^']*'|[^\s;&|)"'])+`)
	computed   = regexp.MustCompile("\\$\\([^)]*\\)|`[^`]*`")
	assignment = regexp.MustCompile(`^[A-Za-z_]\w*\+?=`)
	braced     = regexp.MustCompile(`\$\{(\w+)\}`)
	parameter  = regexp.MustCompile(`^(\w*):?([-=+]?)(.*)`)

	keywords  = []string{"if", "then", "elif", "else", "do", "{"}
	declarers = []string{"export", "readonly", "declare", "typeset"}
)

// commands splits a line into the words of each command, which keep their quotes.
func commands(line string) [][]string {
	// What a program makes of PATH is taken to keep its order, and any other output to name no git.
	line = computed.ReplaceAllStringFunc(line, func(command string) string {
		if strings.Contains(command, "$PATH") || strings.Contains(command, "${PATH") {
			return "${PATH}"
		}
		return "${0}"
	})
	all := [][]string{nil}
	for _, word := range token.FindAllString(line, -1) {
		switch last := &all[len(all)-1]; {
		case word[0] == '#':
			return all
		case strings.ContainsAny(word[:1], ";&|)"):
			all = append(all, nil)
		case len(*last) > 0 || !slices.Contains(keywords, word):
			*last = append(*last, word)
		}
	}
	return all
}

// assignments returns those that outlast the command, which the ones before a program's name don't.
func assignments(words []string) []string {
	if len(words) == 0 {
		return nil
	}
	declares := slices.Contains(declarers, words[0])
	var found []string
	for _, word := range words {
		if declares {
			word = strings.TrimLeft(word, `"'`)
		}
		if assignment.MatchString(word) {
			found = append(found, word)
		} else if !declares {
			return nil
		}
	}
	return found
}

type variables map[string]string

var unquoter = strings.NewReplacer(`"`, "", `'`, "", "~/", "${HOME}/")

// expand leaves an unknown variable as it is written, so that it names no folder.
func (v variables) expand(word string) string {
	// os.Expand can't nest braces, so this ends a name in their place.
	const end = "\x00"
	room := maxValue
	plain := func(name string) string {
		value, known := v[name]
		if !known {
			return "$" + name
		}
		value = value[:min(len(value), room)]
		room -= len(value)
		return value
	}
	return strings.ReplaceAll(os.Expand(braced.ReplaceAllString(unquoter.Replace(word), "$$$1"+end), func(inner string) string {
		parts := parameter.FindStringSubmatch(inner)
		name, operator, other := parts[1], parts[2], parts[3]
		switch set := v[name] != ""; {
		case operator == "+" && !set:
			return ""
		case operator == "+", operator != "" && !set:
			return os.Expand(other, plain)
		}
		return plain(name)
	}), end, "")
}
