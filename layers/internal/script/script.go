// Package script parses and walks an image's shell scripts within limits of time and depth, which
// mvdan.cc/sh doesn't have.
package script

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	// maxWork bounds the time and memory that one Budget allows. Its unit is one byte copied.
	maxWork  = 64 << 20
	byteCost = 32
	nodeCost = 8
	// maxDepth bounds nested nodes in a walk, and maxFrames the stack while parsing. Go can't
	// recover from a stack overflow.
	maxDepth  = 1000
	maxFrames = 2000
)

// Budget counts the work done on some scripts. The zero value is ready.
type Budget struct{ work, depth int }

// Spend adds work, and tells whether the total is within the limit.
func (b *Budget) Spend(work int) bool {
	b.work += work
	return !b.Exhausted()
}

// Exhausted tells whether a limit was passed, after which parsing and walking do nothing.
func (b *Budget) Exhausted() bool { return b.work > maxWork }

// Parse returns a script's statements. Where one can't be parsed it skips its start and goes on,
// and returns an error as well. Pass the strings in the statements through Bytes.
func (b *Budget) Parse(text string) (stmts []*syntax.Stmt, err error) {
	for line, rest := 1, runes(text); rest != "" && !b.Exhausted(); {
		parsed, end := b.parseStart(rest)
		if end == 0 {
			// The parser's own message would quote the script, which may hold a secret.
			if err == nil && !b.Exhausted() {
				err = fmt.Errorf("the first command from line %d on can't be parsed", line)
			}
			end = skip(rest)
		}
		end = min(end, len(rest))
		stmts, line, rest = append(stmts, parsed...), line+strings.Count(rest[:end], "\n"), rest[end:]
	}
	return stmts, err
}

// ParseWhole parses a script in one piece, so that Offset applies to its nodes.
func (b *Budget) ParseWhole(text string) (stmts []*syntax.Stmt, ok bool) {
	text = runes(text)
	stmts, end := b.parseStart(text)
	return stmts, end == len(text)
}

// Offset returns where in the text a node from ParseWhole starts.
func Offset(text string, node syntax.Node) int {
	return len(Bytes(runes(text)[:node.Pos().Offset()]))
}

// runes makes each byte a rune. The parser refuses text that isn't UTF-8, and shells don't.
func runes(text string) string {
	var all strings.Builder
	for _, c := range []byte(text) {
		all.WriteRune(rune(c))
	}
	return all.String()
}

// skip returns how much to pass over of a text that can't be parsed: a keyword, so that the
// commands inside a compound one still count, or else all up to the next semicolon or line.
func skip(text string) int {
	indent := len(text) - len(strings.TrimLeft(text, " \t"))
	if space := strings.IndexAny(text[indent:], " \t\n"); space > 0 && syntax.IsKeyword(text[indent:indent+space]) {
		return indent + space
	}
	if end := strings.IndexAny(text, ";\n"); end >= 0 && !strings.Contains(text[:end], "#") {
		return end + 1
	}
	line, _, _ := strings.Cut(text, "\n")
	return len(line) + 1
}

// parseStart returns the statements before the first error, and the offset at which they end. It
// tries other dialects, since bash refuses a branch that is meant for zsh only if it gets there.
func (b *Budget) parseStart(text string) (stmts []*syntax.Stmt, end int) {
	for _, dialect := range []syntax.LangVariant{syntax.LangBash, syntax.LangZsh, syntax.LangPOSIX} {
		failed := false
		parser := syntax.NewParser(syntax.Variant(dialect))
		for stmt, err := range parser.StmtsSeq(input{strings.NewReader(text), b}) {
			if failed = failed || err != nil; !failed {
				stmts = append(stmts, stmt)
			}
		}
		if !failed {
			return stmts, len(text)
		}
		// Parsing resumes only after a separator, or it would hide that one is missing.
		for ; len(stmts) > 0; stmts = stmts[:len(stmts)-1] {
			last := stmts[len(stmts)-1]
			end = min(int(last.End().Offset()), len(text))
			if last.Semicolon.IsValid() || strings.IndexAny(strings.TrimLeft(text[end:], " \t"), "\r\n#") == 0 {
				return stmts, end
			}
		}
	}
	return nil, 0
}

// Bytes returns a string of a parsed script as the script has it.
func Bytes(parsed string) string {
	var text []byte
	for _, r := range parsed {
		text = append(text, byte(r))
	}
	return string(text)
}

// input stops the parser at a limit. The parser reads 1 KiB at a time, from as deep as it has got.
type input struct {
	text   *strings.Reader
	budget *Budget
}

func (in input) Read(p []byte) (int, error) {
	if runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		in.budget.Spend(maxWork + 1)
	}
	if !in.budget.Spend(byteCost * min(len(p), in.text.Len())) {
		return 0, errors.New("it is too long or too deeply nested")
	}
	return in.text.Read(p)
}

// Walk visits a node, and those below it if visit returns true. A walk may start others.
func (b *Budget) Walk(root syntax.Node, visit func(syntax.Node) bool) {
	syntax.Walk(root, func(node syntax.Node) bool {
		if node != nil {
			if b.depth++; b.depth > maxDepth {
				b.Spend(maxWork + 1)
			}
			if b.Spend(nodeCost+len(Literal(node))) && visit(node) {
				return true // syntax.Walk passes nil once it has been through the nodes below.
			}
		}
		b.depth--
		return false
	})
}

// Literal returns the text of a node that is plain or single-quoted text, or else "".
func Literal(node syntax.Node) string {
	switch node := node.(type) {
	case *syntax.Lit:
		return node.Value
	case *syntax.SglQuoted:
		return node.Value
	}
	return ""
}
