package clearance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/receipt"
)

// summary is what follows the verdict. Many read no more, so it says what the count is worth.
func (t *Table) summary() string {
	blocked := t.names(func(b *box) bool { return len(b.problems) > 0 })
	sentences := []string{fmt.Sprintf("%d of %d boxes cleared.", len(t.boxes)-len(blocked), len(t.boxes))}
	if len(blocked) > 0 {
		sentences = append(sentences, "Held back: "+strings.Join(blocked, ", ")+".")
		return strings.Join(append(sentences, t.machineWarnings()...), " ")
	}
	kind, same, scope := "complete, passing", "gate and policy", "That policy is a run's."
	if t.terms.Keys != "" {
		kind += ", signed"
	}
	if t.terms.SameImage {
		same = "gate, policy and image"
	}
	// Cleared boxes agree on this.
	if t.boxes[0].receipt.RunPolicy == nil {
		scope = "No run's policy was proved."
	}
	each := fmt.Sprintf("Each has a %s receipt for the same %s, at most %s old.", kind, same, formatAge(t.terms.MaxAge))
	return strings.Join(slices.Concat(sentences, t.machineWarnings(), []string{each, scope}), " ")
}

// notes says what the verdict doesn't cover.
func (t *Table) notes() []string {
	var notes []string
	note := func(format string, applies func(*box) bool) {
		if names := t.names(func(b *box) bool { return b.receipt != nil && applies(b) }); len(names) > 0 {
			notes = append(notes, fmt.Sprintf(format, strings.Join(names, ", ")))
		}
	}
	note("No run's policy was proved on %s. imgtool run lays --policy FILE, or the checkout's policy, over the one shown, "+
		"and that can allow more; pass the same file to imgtool prove --policy.", func(b *box) bool { return b.receipt.RunPolicy == nil })
	note("On %s the proofs ran under a run's policy. Its hosts, repositories and services are listed, and were not contacted.",
		func(b *box) bool { return b.receipt.RunPolicy != nil })
	note("Egress on %s is declared, not proven; --accept-declared-egress took the launcher's word.", func(b *box) bool {
		return t.terms.AcceptDeclaredEgress && slices.ContainsFunc(b.findings, func(f receipt.Finding) bool { return f.Status == receipt.Declared })
	})
	note("On %s the image's own entrypoint ran no command, so the proofs ran behind the gate's entrypoint alone.",
		func(b *box) bool { return b.receipt.WrapperSkipped })
	note("On %s imgtool prove closed the network and ran the keeper, as imgtool run does. For another launcher, exec deny-gate-proofs in its container.",
		func(b *box) bool { return b.receipt.Launch == receipt.ByImgtool })
	note("Pushes that go around the shim were not tried on %s: only imgtool prove has a keeper and a scratch upstream.",
		func(b *box) bool { return b.receipt.Launch != receipt.ByImgtool })
	var waivers []string
	for _, b := range t.boxes {
		for _, f := range b.findings {
			if f.Status == receipt.Waived && !slices.Contains(waivers, f.Why) {
				waivers = append(waivers, f.Why)
				notes = append(notes, fmt.Sprintf("Rows marked n/a were not proved: %s.", f.Why))
			}
		}
	}
	if len(t.unlisted) > 0 {
		notes = append(notes, fmt.Sprintf("Not read, because --boxes doesn't name them: %s.json.", strings.Join(t.unlisted, ".json, ")))
	}
	return append(notes, t.signatureNote()+" This report switches nothing on.")
}

func (t *Table) signatureNote() string {
	switch {
	case t.terms.Keys == "":
		return "No signature was checked (--keys): whoever can write to a box or to the folder of receipts can forge one."
	case t.keysBeside:
		return "The keys lie in the folder of receipts: whoever can write to it can replace both."
	}
	return "A receipt counts only if its box's key signed it: whoever has that key can forge one."
}
