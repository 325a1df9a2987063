package yamlfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/imgtool/imgtool/shim/oneline"
)

// The parser's words for the commonest mistakes, and what to do about them.
var syntaxHints = []struct{ words, hint string }{
	{"cannot start any token", "indent with spaces, not tabs, and quote a value that starts with @, % or `"},
	{"tab character", "indent with spaces, not tabs"},
	{"alphabetic or numeric character", "quote a value that starts with * or &"},
	{"unknown anchor", "quote a value that starts with *"},
	{"mapping values are not allowed", "check the indentation, and quote a value that holds a colon and a space"},
	{"did not find expected ','", "close the bracket, and quote a value that holds brackets or commas"},
	{"did not find expected", "check the indentation and the quotes from here on"},
	{"could not find expected ':'", "put a colon and a space after each key"},
	{"unexpected end of stream", "close the quotation mark"},
	{"unknown escape character", "put text that holds a backslash in single quotes"},
	{"UTF-8", "save the file as UTF-8"},
	{"control characters", "save the file as plain UTF-8 text"},
}

func syntaxError(name string, err error) error {
	text := strings.TrimPrefix(strings.TrimPrefix(err.Error(), "yaml: "), "unmarshal errors:\n  ")
	text, _, _ = strings.Cut(text, "\n")
	for _, known := range syntaxHints {
		if strings.Contains(text, known.words) {
			text += "; " + known.hint
			break
		}
	}
	if located, ok := strings.CutPrefix(text, "line "); ok {
		return fmt.Errorf("%s:%s", name, oneline.Text(located))
	}
	if scannerWords.MatchString(text) {
		name += ":1"
	}
	return fmt.Errorf("%s: %s", name, oneline.Text(text))
}

// scannerWords start the errors that lack a line only when it is the first.
var scannerWords = regexp.MustCompile(`^(found |did not find |could not find |mapping |block sequence )`)

// blameNoBreakSpace names a cause that no editor shows, and that comes with text copied from a web
// page.
func blameNoBreakSpace(err error, data []byte) error {
	for i, line := range sourceLines(data) {
		if slices.Contains(line, '\u00a0') {
			return fmt.Errorf("%w (line %d holds a no-break space, which YAML doesn't take for a space)", err, i+1)
		}
	}
	return err
}

// sourceLines splits the file where the parser counts a new line.
func sourceLines(data []byte) (lines [][]rune) {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(data)) // the parser reports bad text
	breaks := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")
	for line := range strings.SplitSeq(breaks.Replace(text), "\n") {
		lines = append(lines, []rune(line))
	}
	return lines
}

// findTag returns the first node that starts with a tag of the user's own. The parser keeps no
// trace of a lone !, and "! grep x file" without it means the opposite.
func findTag(node *yaml.Node, lines [][]rune) *yaml.Node {
	if node == nil {
		return nil
	}
	if node.Line <= len(lines) && node.Column <= len(lines[node.Line-1]) {
		start := lines[node.Line-1][node.Column-1:]
		if start[0] == '!' && (len(start) == 1 || start[1] != '!') {
			return node
		}
	}
	for _, child := range node.Content {
		if tagged := findTag(child, lines); tagged != nil {
			return tagged
		}
	}
	return nil
}
