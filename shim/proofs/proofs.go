// Package proofs shows, inside a live container, that the gate holds. Each git proof works on
// scratch repositories of its own, and each denial has a control: the same command without the
// guard has to do the damage. What is proved comes from receipt.Required; the verdict is not made
// here.
package proofs

import (
	"context"

	"github.com/imgtool/imgtool/shim/receipt"
)

// Banner starts the line that deny-gate-proofs --version prints.
const Banner = "deny-gate-proofs writes receipts of version "

// UnlistedFolder is the first place where the proof of files.writable looks for a folder that the user
// could write but for the rules.
const UnlistedFolder = "/run/deny-gate/unlisted"

// prover makes one kind of proof: it fills in the proof's command and what it observed. An error
// means that it could not run.
type prover func(context.Context, receipt.Requirement, *receipt.Proof) error

func (fx *fixture) gitProvers() map[receipt.Kind]prover {
	return map[receipt.Kind]prover{
		receipt.Deny: fx.deny, receipt.Lane: fx.allow, receipt.Workspace: fx.allow,
		receipt.LoginShell: fx.loginShell, receipt.Toolgap: fx.toolgap,
	}
}

// runProvers makes each required proof for whose kind it has a prover.
func runProvers(ctx context.Context, required []receipt.Requirement, provers map[receipt.Kind]prover) []receipt.Proof {
	proofs := []receipt.Proof{}
	for _, q := range required {
		run := provers[q.Kind]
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
