// Package verdict turns the rule table's decision on a push into an error.
package verdict

import (
	"github.com/imgtool/imgtool/shim/internal/denial"
	"github.com/imgtool/imgtool/shim/policy"
)

// Refusal is a push that a rule denies.
type Refusal struct{ policy.Denial }

func (r *Refusal) Error() string { return denial.Sentence("git push", r.Denial) }

// Check returns a *Refusal if the policy denies these updates.
func Check(p policy.Policy, updates []policy.Update) error {
	return decide(p, policy.Action{Updates: updates})
}

// Path returns a *Refusal if the policy denies a change to this path.
func Path(p policy.Policy, path string) error {
	return decide(p, policy.Action{Paths: []string{path}})
}

// Name returns a *Refusal if no policy lets a tree hold this name.
func Name(name string) error { return Path(policy.Policy{}, name) }

func decide(p policy.Policy, action policy.Action) error {
	if denial := p.Decide(action); denial != nil {
		return &Refusal{*denial}
	}
	return nil
}

// Undecided returns the *Refusal of a push whose effect is not known, with what to do instead.
func Undecided(p policy.Policy, why, instead string) error {
	denial := p.Decide(policy.Action{Doubt: why})
	denial.Instead = instead
	return &Refusal{*denial}
}
