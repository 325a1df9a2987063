package terminal

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Keys is a sequence of keys. Each has the spellings in which terminals send it.
type Keys [][]string

// ParseKeys reads keys as Docker spells them, such as ctrl-p,ctrl-q. An empty text gives none.
func ParseKeys(text string) (keys Keys, err error) {
	for name := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		letter, isControl := strings.CutPrefix(strings.ToLower(strings.TrimSpace(name)), "ctrl-")
		switch {
		case !isControl && len(name) == 1:
			keys = append(keys, []string{name})
		case isControl && len(letter) == 1 && strings.ContainsAny(letter, `abcdefghijklmnopqrstuvwxyz@[\]^_`):
			// The agents' TUIs turn on kitty's keyboard protocol or xterm's modifyOtherKeys.
			code := letter[0]
			keys = append(keys, []string{string(code & 0x1f), fmt.Sprintf("\x1b[%d;5u", code), fmt.Sprintf("\x1b[27;5;%d~", code)})
		default:
			return nil, fmt.Errorf("%q is no key; write a character or ctrl- and a letter, with commas between, as in ctrl-p,ctrl-q", name)
		}
	}
	return keys, nil
}

// watcher finds the keys in a terminal's input.
type watcher struct {
	keys Keys
	// held is the input that matches the first matched keys.
	held    []byte
	matched int
}

// filter returns the input without the keys, and whether the last of them has come. It holds back a start
// of the sequence until the next key shows what it is.
func (w *watcher) filter(input []byte) (rest []byte, found bool) {
	if len(w.keys) == 0 {
		return input, false
	}
	for len(input) > 0 {
		spellings := w.keys[w.matched]
		i := slices.IndexFunc(spellings, func(key string) bool { return bytes.HasPrefix(input, []byte(key)) })
		release := keyRelease.Find(input)
		switch {
		case i >= 0:
			w.held, input = append(w.held, spellings[i]...), input[len(spellings[i]):]
			if w.matched++; w.matched == len(w.keys) {
				return rest, true
			}
		case w.matched > 0 && release != nil:
			w.held, input = append(w.held, release...), input[len(release):]
		case w.matched > 0:
			rest, w.held, w.matched = append(rest, w.held...), nil, 0
		default:
			rest, input = append(rest, input[0]), input[1:]
		}
	}
	return rest, false
}

// keyRelease is how kitty's protocol reports that a key was let go.
var keyRelease = regexp.MustCompile(`^\x1b\[[\d:]+;\d+:3u`)
