package stream

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// modeChange matches what sets or resets a terminal's private modes, and its keyboard's protocol: kitty's
// or xterm's.
var modeChange = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b\[(?:\?([\d;]{1,40})([hl])|[<>=][\d;]{0,8}(u)|>4[\d;]{0,4}(m))`)
})

// lastingModes are those that a program sets once and relies on: the cursor and its keys, the alternate
// screen, the reports of mouse and focus, and bracketed paste.
var lastingModes = strings.Fields("1 25 1049 1000 1002 1003 1004 1006 2004")

// modes follows a terminal's output, so that a terminal that attaches later can be put in the same modes.
type modes struct {
	// last has the latest sequence for each mode.
	last map[string]string
	// tail may hold the start of a sequence.
	tail []byte
}

func (m *modes) follow(output []byte) {
	if m.last == nil {
		m.last = map[string]string{}
	}
	output = append(m.tail, output...)
	for _, match := range modeChange().FindAllSubmatch(output, -1) {
		for mode := range strings.SplitSeq(string(match[1]), ";") {
			if slices.Contains(lastingModes, mode) {
				m.last[mode] = "\x1b[?" + mode + string(match[2])
			}
		}
		if keyboard := string(match[3]) + string(match[4]); keyboard != "" {
			m.last[keyboard] = string(match[0])
		}
	}
	m.tail = slices.Clone(output[max(len(output)-48, 0):])
}

// replay returns the sequences that put a new terminal in these modes.
func (m *modes) replay() (sequences []byte) {
	for _, mode := range slices.Sorted(maps.Keys(m.last)) {
		// Leaving the alternate screen would move the cursor.
		if sequence := m.last[mode]; sequence != "\x1b[?1049l" {
			sequences = append(sequences, sequence...)
		}
	}
	return sequences
}
