package named

import (
	"errors"

	"github.com/imgtool/imgtool/shim/policyfile"
)

// ErrForge follows a target that an approval can't open, since the git rules would not apply there.
var ErrForge = errors.New("leads to a repository's forge, which only the policy can open")

// Changes change what a running keeper lets its container reach.
type Changes interface {
	// Answer is Controls.Answer. After an error that matches ErrForge, the other answers are in effect.
	Answer(Answers) error
	// Edit records an edit, and puts it into effect if it is good. After an error the edit is not in the
	// log, and the caller should offer it again.
	Edit(Edit) (accepted bool, err error)
}

// Edit is a new text of a run's policy file.
type Edit struct {
	File, Digest string
	Allow        []string
	Services     []policyfile.Service
	// Notes are for the record of a good edit, and Err says why it is a bad one.
	Notes []string
	Err   error
}
