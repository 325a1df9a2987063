// Package oneline keeps other people's text from acting on a terminal or a log.
package oneline

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text returns s with newlines, escape codes, direction marks, invalid bytes and whatever else
// doesn't print spelled as Go escapes.
func Text(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}
