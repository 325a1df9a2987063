// Package receipt is the format in which one box records its live proofs: the fields, the proofs
// that a policy requires, and the verdict that follows from them. It runs nothing.
package receipt

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"time"
)

// Version fixes both the fields of a receipt and the proofs that it must hold. A release that adds
// a field, a rule or a kind of proof writes a new version, and still knows what the earlier ones
// owe.
const Version = 4

// Receipt is one box's evidence. It has no summary: Judge works the verdict out from Proofs.
type Receipt struct {
	Version int       `json:"version"`
	Box     string    `json:"box"`
	Time    time.Time `json:"time"`
	Launch  Launch    `json:"launch"`
	// Machine is empty before version 3.
	Machine Machine `json:"machine,omitzero"`
	// ProofsVersion, unless zero, is the earlier version whose proofs the receipt owes, because
	// that is what the image's gate writes.
	ProofsVersion int `json:"proofs_version,omitempty"`
	// GateMounted says that imgtool mounted the gate into an image that has none.
	GateMounted bool `json:"gate_mounted,omitempty"`
	// WrapperSkipped says that the image's own entrypoint, which follows the gate's, runs no
	// command and was left out.
	WrapperSkipped bool `json:"wrapper_skipped,omitempty"`
	// LaunchError says why the container gave no proofs.
	LaunchError string `json:"launch_error,omitempty"`

	// ImageDigest is empty where the owner's launcher did not say which image it started.
	ImageDigest  string `json:"image_digest"`
	GateDigest   string `json:"gate_digest"`
	PolicyDigest string `json:"policy_digest"`
	// Policy is the policy file's text, byte for byte.
	Policy string `json:"policy"`
	// RunPolicy, unless nil, says that Policy is a run's, and holds the rest of it.
	RunPolicy *RunPolicy `json:"run_policy,omitempty"`

	Engine string `json:"engine"`
	Kernel string `json:"kernel"`
	Git    string `json:"git"`

	Proofs []Proof `json:"proofs"`
}

// Machine tells one machine's receipts from another's. Both fields are keyed hashes, and either
// may be empty.
type Machine struct {
	// ID stands for the host's machine ID, which clones of one disk may share.
	ID string `json:"id,omitempty"`
	// Boot stands for the kernel's boot ID, which every container on the machine shares.
	Boot string `json:"boot,omitempty"`
}

// RunPolicy is the part of a run's policy that only the keeper sees, without its credentials.
type RunPolicy struct {
	// FileDigest is the digest of the operator's file, as a run's audit log gives it.
	FileDigest   string       `json:"file_digest"`
	Repositories []Repository `json:"repositories,omitempty"`
	Services     []Service    `json:"services,omitempty"`
	Agent        string       `json:"agent,omitempty"`
	// DBus holds the allowed calls, each as DESTINATION INTERFACE.MEMBER. It is empty before version 4.
	DBus []string `json:"dbus,omitempty"`
}

// Repository is an upstream that the keeper serves, and its forge if it has one.
type Repository struct {
	URL   string `json:"url"`
	Forge string `json:"forge,omitempty"`
	API   string `json:"api,omitempty"`
}

// Service is an API whose credential the keeper holds. No methods means all.
type Service struct {
	URL     string   `json:"url"`
	Methods []string `json:"methods,omitempty"`
}

// Launch says whose launch a receipt proves.
type Launch string

// The launches.
const (
	// ByImgtool is a container that imgtool prove started.
	ByImgtool Launch = "imgtool"
	// ByOwner is a container that the owner's launcher started with the proofs as its command.
	ByOwner Launch = "owner"
	// ByOwnerExec is a running container of the owner's, into which the proofs were exec'd.
	ByOwnerExec Launch = "owner-exec"
)

// Proof is one experiment and what came of it.
type Proof struct {
	ID       string `json:"id"`
	Rule     string `json:"rule"`
	Command  string `json:"command"`
	Expected Facts  `json:"expected"`
	Observed Facts  `json:"observed"`
	Output   string `json:"output"`
	// ControlCommand is the same command without the guard, which has to do the damage.
	ControlCommand string `json:"control_command,omitempty"`
	ControlOutput  string `json:"control_output,omitempty"`
	// NotRun says why the proof could not run.
	NotRun string `json:"not_run,omitempty"`
}

// Facts are named findings. An expected value may offer several, joined by " or ".
type Facts map[string]string

// Encode returns the receipt as a file.
func (r *Receipt) Encode() []byte {
	var file bytes.Buffer
	encoder := json.NewEncoder(&file)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(r); err != nil {
		panic(err) // strings and a time from the clock always marshal
	}
	return file.Bytes()
}

// CheckBox refuses a box name that could not be a file's name in a folder of receipts, or an entry
// of a comma-separated list.
func CheckBox(name string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,239}$`).MatchString(name) {
		return fmt.Errorf("%.80q is not a box name; use up to 240 letters, digits, '_', '.' and '-', and start with no '.' or '-'", name)
	}
	return nil
}
