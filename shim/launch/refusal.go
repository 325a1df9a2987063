// Package launch is the entrypoint: it checks that the gate works and that egress is closed, gives
// up every privilege, and only then runs the command. It also lets other programs observe the same
// facts, and read the line with which a launch is refused.
package launch

import "github.com/imgtool/imgtool/shim/internal/refusaltext"

// Check names one launch check.
type Check string

// The launch checks. When several fail, the refusal names the first in this order.
const (
	// CheckPolicy fails when the policy file can't be read or understood.
	CheckPolicy Check = "policy"
	// CheckPrivileges fails when root or a capability can't be given up.
	CheckPrivileges Check = "privileges"
	// CheckShim fails when the shim is missing, not executable or not the genuine one.
	CheckShim Check = "shim"
	// CheckSelfTest fails when the genuine shim does not pass its self-test.
	CheckSelfTest Check = "shim-selftest"
	// CheckGateFiles fails when another of the gate's files is missing or altered, or a mount lets
	// the command change one.
	CheckGateFiles Check = "gate-files"
	// CheckPath fails when git on PATH is not the shim.
	CheckPath Check = "git-on-path"
	// CheckRealGit fails when the git that the policy names does not run.
	CheckRealGit Check = "real-git"
	// CheckEgress fails when egress is not closed in the way that the launcher names.
	CheckEgress Check = "egress"
	// CheckSockets fails on a socket that leads out of the container and that the policy doesn't
	// allow.
	CheckSockets Check = "control-sockets"
	// CheckFiles fails when files.writable can't be enforced as it is written.
	CheckFiles Check = "files"
	// CheckKeeper fails when a keeper is configured and does not accept this launch.
	CheckKeeper Check = "keeper"
)

// Refusal is a failed launch check. The entrypoint prints it and exits with gate.ExitRefused.
type Refusal struct {
	Check  Check
	Reason string
	Remedy string
}

// String returns the line that the entrypoint prints:
//
//	sandbox-egress-init: launch refused [CHECK]: REASON. Remedy: REMEDY
func (r Refusal) String() string {
	return refusaltext.Line{Check: string(r.Check), Reason: r.Reason, Remedy: r.Remedy}.String()
}

// ParseRefusal finds the entrypoint's refusal in what a launch printed.
func ParseRefusal(output string) (Refusal, bool) {
	line, found := refusaltext.Find(output)
	return Refusal{Check(line.Check), line.Reason, line.Remedy}, found
}
