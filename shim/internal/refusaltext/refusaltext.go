// Package refusaltext writes and reads the line with which the entrypoint refuses a launch. It is
// apart from package launch so that a reader of receipts needn't link the entrypoint.
package refusaltext

import "strings"

const (
	prefix       = "sandbox-egress-init: launch refused ["
	reasonPrefix = "]: "
	remedyPrefix = ". Remedy: "
)

// Line holds the parts of a refusal.
type Line struct{ Check, Reason, Remedy string }

func (l Line) String() string {
	return prefix + l.Check + reasonPrefix + l.Reason + remedyPrefix + l.Remedy
}

// Find returns the first refusal in a launch's output.
func Find(output string) (Line, bool) {
	for line := range strings.Lines(output) {
		rest, isRefusal := strings.CutPrefix(strings.TrimRight(line, "\r\n"), prefix)
		check, rest, named := strings.Cut(rest, reasonPrefix)
		// The reason may quote anything; the remedy is the entrypoint's own text.
		if end := strings.LastIndex(rest, remedyPrefix); isRefusal && named && end >= 0 {
			return Line{check, rest[:end], rest[end+len(remedyPrefix):]}, true
		}
	}
	return Line{}, false
}
