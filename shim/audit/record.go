// Package audit writes and reads the keeper's log: one JSON record a line, each holding the hash of
// the one before it.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"
)

// Version is the version of the record format.
const Version = 1

// rotatedVersion is the version of a Rotate record alone. It makes a release that knows no rotation
// ask for a later one, where it would otherwise report removed records.
const rotatedVersion = 2

// Kind says what a record is about.
type Kind string

// The kinds of record.
const (
	Launch  Kind = "launch"
	Fetch   Kind = "fetch"
	Push    Kind = "push"
	LFS     Kind = "lfs"
	Connect Kind = "connect"
	// Request is a request to a service, or to another path of a host that the keeper answers for.
	Request Kind = "request"
	// Forge is a call to a forge's API, for deny-gate pr or deny-gate issue.
	Forge Kind = "forge"
	// Denial is a denial by the shim.
	Denial Kind = "denial"
	// DBus is a message that the proxy of the session bus refused.
	DBus Kind = "dbus"
	// End is the end of a launch.
	End Kind = "end"
	// Exec is one more command in a named run.
	Exec Kind = "exec"
	// Ask is an agent's request for a host, and Answer the owner's decision.
	Ask    Kind = "ask"
	Answer Kind = "answer"
	// Policy is an edit of a named run's policy, which was accepted or has failed.
	Policy Kind = "policy"
	// Recovery notes that the unfinished record of a killed writer was dropped.
	Recovery Kind = "recovery"
	// Rotate starts each file of a log but the first.
	Rotate Kind = "rotate"
	// Prune notes that the oldest file was deleted. Its digest is the hash of that file's last record.
	Prune Kind = "prune"
)

// Outcome says how a request ended.
type Outcome string

// The outcomes.
const (
	Allowed Outcome = "allowed"
	Refused Outcome = "refused"
	// Accepted is an allowed push that upstream took.
	Accepted Outcome = "accepted"
	// Failed is a request that no rule refused and that did not succeed.
	Failed Outcome = "failed"
	// Unknown is an allowed push of which upstream has not said whether it took it.
	Unknown Outcome = "unknown"
)

// Record is one line of the log. Append fills in the first four fields and Hash.
type Record struct {
	Version int       `json:"version"`
	Seq     uint64    `json:"seq"`
	Prev    string    `json:"prev"`
	TS      time.Time `json:"ts"`
	// Occurred is the event's own time, in a record that had to wait for the daemon.
	Occurred time.Time `json:"occurred,omitzero"`
	// Run is a named run's name, or the random one of any other keeper.
	Run     string  `json:"run,omitempty"`
	Kind    Kind    `json:"kind"`
	Outcome Outcome `json:"outcome,omitempty"`
	// Inside marks what the container reported, which the keeper can't vouch for.
	Inside bool `json:"reported_from_inside,omitempty"`
	// Target is the image, the repository's URL, or HOST:PORT.
	Target string `json:"target,omitempty"`
	Digest string `json:"digest,omitempty"`
	// Address is the address that a connection went to.
	Address string   `json:"address,omitempty"`
	Refs    []Ref    `json:"refs,omitempty"`
	Argv    []string `json:"argv,omitempty"`
	Cwd     string   `json:"cwd,omitempty"`
	Rule    string   `json:"rule,omitempty"`
	Detail  string   `json:"detail,omitempty"`
	// Allow is the line of the policy that would allow a refused connection.
	Allow string `json:"allow,omitempty"`
	// Policy is the digest of a launch's policy, Workspace its folder on the machine, and User whoever
	// launched it or gave an answer.
	Policy    string `json:"policy,omitempty"`
	Workspace string `json:"workspace,omitempty"`
	User      string `json:"user,omitempty"`
	// ExitCode is missing from the end of a launch that failed or was lost.
	ExitCode *int   `json:"exit_code,omitempty"`
	Hash     string `json:"hash,omitempty"`
}

// Ref is one ref of a push.
type Ref struct {
	Name string `json:"name"`
	Old  string `json:"old"`
	New  string `json:"new"`
}

const (
	// maxLine is far above the record of the largest push that a keeper takes.
	maxLine = 8 << 20
	// noHash stands before the first record.
	noHash   = "0000000000000000000000000000000000000000000000000000000000000000"
	hashKey  = `,"hash":"`
	sealSize = len(hashKey) + len(noHash) + len(`"}`)
)

// encode returns the record's line. The hash covers the line's own bytes, so checking one needs no
// canonical form of JSON, and no decoding at all.
func (r Record) encode() ([]byte, error) {
	r.Hash = ""
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil {
		return nil, err
	}
	body := bytes.TrimSuffix(line.Bytes(), []byte("}\n"))
	if len(body)+sealSize >= maxLine {
		return nil, fmt.Errorf("a record of %d bytes is past the limit of %d", len(body), maxLine)
	}
	return fmt.Appendf(body, "%s%x\"}\n", hashKey, sha256.Sum256(body)), nil
}

// sealOf returns a line's hash if that is the hash of the bytes before it.
func sealOf(line []byte) (string, bool) {
	if len(line) < sealSize {
		return "", false
	}
	body, seal := line[:len(line)-sealSize], line[len(line)-sealSize:]
	sum := sha256.Sum256(body)
	hash := hex.EncodeToString(sum[:])
	return hash, string(seal) == hashKey+hash+`"}`
}
