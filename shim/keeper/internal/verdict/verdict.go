// Package verdict words the rule table's decision on a push as the shim words it.
package verdict

import (
	"fmt"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// Refusal is a push that a rule denies.
type Refusal struct{ policy.Denial }

func (r *Refusal) Error() string {
	return fmt.Sprintf("denied git push: %s (%s) [rule %s]; instead, %s; see %s", r.Rule.Denies, r.Target, r.Rule.ID, r.Instead, gate.RulesPage)
}

// On returns a *Refusal if the policy denies these updates.
func On(p policy.Policy, updates []policy.Update) error {
	if denial := p.Decide(policy.Action{Updates: updates}); denial != nil {
		return &Refusal{*denial}
	}
	return nil
}

// Doubt returns the *Refusal of a push whose effect is not known, and says what to do instead.
func Doubt(p policy.Policy, why, instead string) error {
	denial := p.Decide(policy.Action{Doubt: why})
	denial.Instead = instead
	return &Refusal{*denial}
}
