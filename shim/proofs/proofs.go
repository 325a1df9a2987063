// Package proofs shows, inside a live container, that the gate holds. Each git proof works on
// scratch repositories of its own, and each denial has a control: the same command without the
// guard has to do the damage. What is proved comes from receipt.Required; the verdict is not made here.
package proofs

import (
	"context"

	"github.com/imgtool/imgtool/shim/receipt"
)

// Banner starts the line that deny-gate-proofs --version prints.
const Banner = "deny-gate-proofs writes receipts of version "

// experiment fills in a proof's command and what it observed. An error means that it could not run.
type experiment func(context.Context, receipt.Requirement, *receipt.Proof) error

func (l *lab) gitExperiments() map[receipt.Kind]experiment {
	return map[receipt.Kind]experiment{
		receipt.Deny: l.deny, receipt.Lane: l.allow, receipt.Workspace: l.allow,
		receipt.LoginShell: l.loginShell, receipt.Toolgap: l.toolgap,
	}
}

// conduct makes the required proofs of the kinds for which it is given an experiment.
func conduct(ctx context.Context, required []receipt.Requirement, experiments map[receipt.Kind]experiment) []receipt.Proof {
	proofs := []receipt.Proof{}
	for _, q := range required {
		run := experiments[q.Kind]
		if run == nil || q.Waived != "" {
			continue
		}
		proof := q.Proof()
		if err := run(ctx, q, &proof); err != nil {
			proof.Observed, proof.NotRun = receipt.Facts{}, err.Error()
		}
		proofs = append(proofs, proof)
	}
	return proofs
}
