// Package api holds what the command line, the daemon and the supervisors say to each other. A
// supervisor outlasts an upgrade of the others, so what it says and hears may only grow.
package api

import (
	"fmt"
	"time"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/internal/stream"
)

// The states of a run.
const (
	Starting = "starting"
	Running  = "running"
	Exited   = "exited"
)

// Status is what ps says of a run.
type Status struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// ExitCode is missing while the run lasts, and after it was lost, as in a power cut.
	ExitCode *int   `json:"exit_code,omitempty"`
	Image    string `json:"image"`
	Digest   string `json:"digest,omitempty"`
	Engine   string `json:"engine"`
	// Workspace is the shared folder or the cloned checkout, and Policy a file.
	Workspace string    `json:"workspace,omitempty"`
	Policy    string    `json:"policy,omitempty"`
	Created   time.Time `json:"created"`
	Started   time.Time `json:"started,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`
	// Waiting counts the run's requests.
	Waiting int `json:"waiting"`
	// Problem is, for example, why the last edit of the policy was not taken.
	Problem string `json:"problem,omitempty"`
}

// Request is a host that a run wants, and that its owner has not answered for.
type Request struct {
	Run    string `json:"run"`
	Target string `json:"target"`
	// Private marks this machine, or an address that is not public.
	Private bool `json:"private"`
	// Reason is the agent's own text.
	Reason string    `json:"reason,omitempty"`
	Count  int       `json:"count"`
	First  time.Time `json:"first"`
	Last   time.Time `json:"last"`
}

// Spec is a run as the user asked for it. It names credentials and variables, and holds only the values
// that were typed.
type Spec struct {
	// Dir is where relative paths start.
	Dir        string        `json:"dir"`
	Image      string        `json:"image"`
	Engine     string        `json:"engine"`
	Policy     string        `json:"policy,omitempty"`
	Audit      string        `json:"audit,omitempty"`
	Workspace  string        `json:"workspace,omitempty"`
	Clone      string        `json:"clone,omitempty"`
	Agent      string        `json:"agent,omitempty"`
	WorkDir    string        `json:"workdir,omitempty"`
	Publish    []string      `json:"publish,omitempty"`
	Env        []string      `json:"env,omitempty"`
	Mounts     []string      `json:"mounts,omitempty"`
	Entrypoint []string      `json:"entrypoint,omitzero"`
	Command    []string      `json:"command,omitempty"`
	Limits     engine.Limits `json:"limits"`
	Timeout    time.Duration `json:"timeout,omitempty"`
	// SignedBy is the key itself, so that no later change to its file lets another's image start.
	SignedBy *signing.PublicKey `json:"signed_by,omitempty"`
	// Terminal gives the command one, and Interactive keeps its input open while nobody is attached.
	Terminal    bool `json:"terminal,omitempty"`
	Interactive bool `json:"interactive,omitempty"`
}

// RunVersion is the latest version of Run as it is stored, and of the other files in its folder.
const RunVersion = 2

// Version returns the earliest version of Run that holds the spec. A release that knows only version 1
// must refuse a run with SignedBy, or it would start it with no check of the signature.
func (s Spec) Version() int {
	if s.SignedBy != nil {
		return 2
	}
	return 1
}

// Run is all that the daemon knows of a run.
type Run struct {
	Version int `json:"version"`
	Status
	Spec     Spec          `json:"spec"`
	Answers  named.Answers `json:"answers,omitempty"`
	Requests []Request     `json:"requests,omitempty"`
	// ImageHosts is the image's egress.allow, which the first entry that is saved in a policy would replace.
	ImageHosts []string `json:"image_hosts,omitempty"`
}

// Overview is the daemon's whole state, without the runs' specs.
type Overview struct {
	Runs     []Status       `json:"runs"`
	Requests []Request      `json:"requests"`
	Log      history.Health `json:"log"`
}

// Daemon is what a daemon of any version says of itself.
type Daemon struct {
	PID     int    `json:"pid"`
	Version string `json:"version"`
	Running int    `json:"running"`
	Log     string `json:"log"`
	Problem string `json:"problem,omitempty"`
}

// Answer is the owner's decision on a host.
type Answer struct {
	Target string `json:"target"`
	Allow  bool   `json:"allow"`
	// Save writes it into the run's policy file too.
	Save bool `json:"save"`
}

// Order opens a connection to a supervisor. One of its fields is set.
type Order struct {
	// Launch is the first order, and attaches its client.
	Launch  *Launch         `json:"launch,omitempty"`
	Attach  bool            `json:"attach,omitempty"`
	Exec    *stream.Command `json:"exec,omitempty"`
	Answers named.Answers   `json:"answers,omitzero"`
	// Stop is the time between SIGTERM and the kill.
	Stop *time.Duration `json:"stop,omitempty"`
}

// Launch is one start of a run.
type Launch struct {
	Spec    Spec          `json:"spec"`
	Answers named.Answers `json:"answers"`
	Size    stream.Size   `json:"size"`
}

// NameTaken is the error for a new run with the name of another.
func NameTaken(name string) error {
	return fmt.Errorf("there is already a run %q; go on with imgtool start or attach, or remove it with imgtool rm", name)
}

// StopTimeout is how long a command has to end once it is told to, unless the user says otherwise.
const StopTimeout = 10 * time.Second
