// Package denial formats the sentence with which the shim and the keeper deny a git command.
package denial

import (
	"fmt"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// Sentence says which rule denied a command, such as "git push", and what to do instead. It neither
// redacts nor escapes, so callers do that.
func Sentence(command string, d policy.Denial) string {
	return fmt.Sprintf("denied %s: %s (%s) [rule %s]; instead, %s; see deny-gate rules and %s",
		command, d.Rule.Denies, d.Target, d.Rule.ID, d.Instead, gate.Page)
}
