// Package policy holds the policy, the one table of git rules, and the pure decision that the
// shim, the keeper, explain and the proofs share. It gathers no facts and runs nothing.
package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/imgtool/imgtool/shim/gate"
)

// Version is the newest version of the policy format. Every earlier one is read too.
const Version = 1

// Policy is what an image carries in gate.PolicyFile. A gate refuses a key that it doesn't know, so
// each key that came after release 1 is left out while it is empty, and is listed in
// internal/features.
type Policy struct {
	Version int    `json:"version" yaml:"version"`
	Git     Git    `json:"git"     yaml:"git"`
	Launch  Launch `json:"launch"  yaml:"launch"`
	Egress  Egress `json:"egress"  yaml:"egress"`
	Files   Files  `json:"files,omitzero" yaml:"files,omitempty"`
}

// Git holds the settings of the git rules. In a ref pattern, one * spans slashes.
type Git struct {
	// Lanes are the only refs that a push may update.
	Lanes []string `json:"lanes" yaml:"lanes"`
	// Protected refs are never pushed to, as main and master never are.
	Protected []string `json:"protected" yaml:"protected"`
	// ProtectedPaths are the files and folders that no pushed commit may change, as .git never may.
	ProtectedPaths []string `json:"protected_paths,omitempty" yaml:"protected_paths"`
	// Workspaces are the folders below which destructive verbs work.
	Workspaces []string `json:"workspaces" yaml:"workspaces"`
	// Project is one more such folder, which may be a repository itself.
	Project string `json:"project,omitempty" yaml:"project"`
	// Real is the git that the shim runs.
	Real string `json:"real" yaml:"real"`
}

// Launch holds the entrypoint's settings.
type Launch struct {
	// User is the UID:GID that a launch started as root becomes.
	User string `json:"user" yaml:"user"`
	// AllowSockets are the control sockets that may be present at launch.
	AllowSockets []string `json:"allow_sockets" yaml:"allow_sockets"`
}

// Egress holds the destinations that may be reached, as package egress reads them.
type Egress struct {
	Allow []string `json:"allow" yaml:"allow"`
}

// Files holds the rules that the kernel enforces.
type Files struct {
	// Writable, unless nil, are the only folders below which the command may write. It is never empty.
	Writable []string `json:"writable" yaml:"writable,omitempty"`
}

// Default returns the compiled-in policy, which applies where there is no policy file.
func Default() Policy {
	return Policy{
		Version: Version,
		Git: Git{
			Lanes:      []string{"refs/cdx/*", "refs/harness-seat/*", "refs/heads/factory-result/*", "refs/heads/wip/*"},
			Protected:  []string{},
			Workspaces: []string{"/sandbox/workspaces"},
			Real:       "/usr/bin/git",
		},
		Launch: Launch{User: "1000:1000", AllowSockets: []string{}},
		Egress: Egress{Allow: []string{}},
	}
}

// Load returns the policy in force in this container: gate.PolicyFile, or the default without it.
func Load() (Policy, error) {
	data, err := os.ReadFile(gate.PolicyFile)
	if errors.Is(err, fs.ErrNotExist) {
		// A link to nothing is a policy that went missing, and the default may be looser than it
		// was.
		if _, linkErr := os.Lstat(gate.PolicyFile); linkErr != nil {
			return Default(), nil
		}
	}
	if err != nil {
		return Policy{}, err
	}
	p, err := Parse(data)
	if err != nil {
		return Policy{}, fmt.Errorf("%s: %w", gate.PolicyFile, err)
	}
	return p, nil
}

// Parse reads a policy file's JSON. It needs the version; other keys that are left out keep their
// defaults.
func Parse(data []byte) (Policy, error) {
	p := Default()
	p.Version = 0
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&p); err != nil {
		return Policy{}, fmt.Errorf("not a policy: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return Policy{}, errors.New("not a policy: text follows its closing brace")
	}
	if err := p.Validate(); err != nil {
		return Policy{}, err
	}
	return p, nil
}

// Encode returns the policy as a policy file. Equal policies give equal bytes.
func (p Policy) Encode() []byte {
	for _, list := range []*[]string{&p.Git.Lanes, &p.Git.Protected, &p.Git.Workspaces, &p.Launch.AllowSockets, &p.Egress.Allow} {
		if *list == nil {
			*list = []string{}
		}
	}
	data, err := json.MarshalIndent(p, "", "  ")
	if err != nil {
		panic(err) // numbers and strings always marshal
	}
	return append(data, '\n')
}
