// Package gate names the files, variables and exit codes that the gate's programs and the tools
// that install them agree on.
package gate

import "io/fs"

// Where the gate lives in a container.
const (
	Dir        = "/opt/deny-gate"
	Bin        = Dir + "/bin"
	Shim       = Bin + "/git"
	Entrypoint = Bin + "/sandbox-egress-init"
	Proofs     = Bin + "/deny-gate-proofs"
	Keeper     = Bin + "/deny-gate-keeper"
	Client     = Bin + "/deny-gate"
	SSH        = Bin + "/ssh"
	Profile    = "/etc/profile.d/deny-gate.sh"
	Page       = Dir + "/" + RulesPage
	// HomeFiles is a folder that a launcher may mount. The entrypoint copies each of its files to the
	// command's home, unless the home has one of that name.
	HomeFiles = "/run/deny-gate/home"
	// PolicyFile differs between images, so it is no part of the gate layer.
	PolicyFile = "/etc/deny-gate/policy.json"
)

// Exit codes of the shim and the entrypoint.
const (
	ExitDenied  = 86
	ExitRefused = 12
)

// Variables that a launcher or an image's config sets.
const (
	EnvToolgap     = "SANDBOX_TOOLGAP_FILE"
	EnvEgress      = "SANDBOX_EGRESS"
	EnvEgressAllow = "SANDBOX_EGRESS_ALLOW"
)

// SelfTestFlag makes the shim take one DENY and one ALLOW decision and exit 0.
const SelfTestFlag = "--deny-gate-selftest"

// RecheckFlag makes the entrypoint, when an image's own has run, put the gate first on PATH again
// and repeat its checks before the command.
const RecheckFlag = "--recheck"

// RulesPage is the page of the manual that every denial names.
const RulesPage = "deny-gate.md"

// File is one regular, root-owned file of the gate layer.
type File struct {
	Path string
	Mode fs.FileMode
}

// Files lists the gate layer's files in the order in which the layer holds them.
func Files() []File {
	return []File{
		{Profile, 0o644},
		{Client, 0o755},
		{Keeper, 0o755},
		{Proofs, 0o755},
		{Shim, 0o755},
		{Entrypoint, 0o755},
		{SSH, 0o755},
		{Page, 0o644},
	}
}
