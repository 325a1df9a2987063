package policyedit

import (
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// start returns a node's offset in the text.
func (s *source) start(node *yaml.Node) (at int) {
	for range node.Line - 1 {
		at = s.nextLine(at)
	}
	for range node.Column - 1 {
		_, size := utf8.DecodeRuneInString(s.text[at:])
		at += size
	}
	return at
}

// end returns the offset after a scalar that has no escapes.
func (s *source) end(node *yaml.Node) int {
	size := len(node.Value)
	if node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		size += 2
	}
	return min(s.start(node)+size, len(s.text))
}

func (s *source) lineStart(at int) int { return strings.LastIndexByte(s.text[:at], '\n') + 1 }

func (s *source) nextLine(at int) int {
	if i := strings.IndexByte(s.text[at:], '\n'); i >= 0 {
		return at + i + 1
	}
	return len(s.text)
}

// indent returns the blanks that start the line of an offset.
func (s *source) indent(at int) string {
	line := s.text[s.lineStart(at):at]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func (s *source) startsLine(at int) bool { return s.lineStart(at)+len(s.indent(at)) == at }

func (s *source) insert(at int, text string) string { return s.text[:at] + text + s.text[at:] }

// insertLine adds a line at the start of another, or at the end of the text.
func (s *source) insertLine(at int, line string) string {
	if s.lineStart(at) != at {
		line = s.newline + line
	}
	return s.insert(at, line+s.newline)
}

// belowKey adds a line as the value of a key that has none.
func (s *source) belowKey(line string) string {
	at := s.start(s.key)
	return s.insertLine(s.nextLine(at), s.indent(at)+"  "+line)
}
