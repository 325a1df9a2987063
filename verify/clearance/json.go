package clearance

import (
	"encoding/json"
	"time"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

// The JSON form of the table. Later releases may add fields to its version 1.
type (
	tableJSON struct {
		Version  int       `json:"version"`
		Cleared  bool      `json:"cleared"`
		Summary  string    `json:"summary"`
		Notes    []string  `json:"notes"`
		Machines machines  `json:"machines"`
		Boxes    []boxJSON `json:"boxes"`
	}
	boxJSON struct {
		Name     string   `json:"name"`
		Cleared  bool     `json:"cleared"`
		Problems []string `json:"problems"`
		// Receipt is nil where the box has none that counts.
		Receipt *receiptJSON `json:"receipt"`
	}
	receiptJSON struct {
		Time         time.Time          `json:"time"`
		Launch       receipt.Launch     `json:"launch"`
		ImageDigest  string             `json:"image_digest"`
		GateDigest   string             `json:"gate_digest"`
		PolicyDigest string             `json:"policy_digest"`
		Policy       policy.Policy      `json:"policy"`
		RunPolicy    *receipt.RunPolicy `json:"run_policy"`
		SignedBy     string             `json:"signed_by"`
		Proofs       []proofJSON        `json:"proofs"`
	}
	proofJSON struct {
		ID     string         `json:"id"`
		Status receipt.Status `json:"status"`
		Why    string         `json:"why,omitempty"`
	}
)

// JSON returns the table for a program.
func (t *Table) JSON() []byte {
	table := tableJSON{Version: 1, Cleared: t.Cleared(), Summary: t.summary(), Notes: t.notes(), Machines: t.machines()}
	for _, b := range t.boxes {
		table.Boxes = append(table.Boxes, boxJSON{b.name, len(b.problems) == 0, append([]string{}, b.problems...), b.receiptJSON()})
	}
	text, err := json.MarshalIndent(table, "", "  ")
	if err != nil {
		panic(err) // strings and times that were read from JSON always marshal
	}
	return append(text, '\n')
}

func (b *box) receiptJSON() *receiptJSON {
	r := b.receipt
	if r == nil {
		return nil
	}
	out := &receiptJSON{
		Time: r.Time, Launch: r.Launch, ImageDigest: r.ImageDigest, GateDigest: r.GateDigest,
		PolicyDigest: r.PolicyDigest, Policy: b.policy(), RunPolicy: r.RunPolicy, SignedBy: b.signedBy,
	}
	for _, f := range b.findings {
		out.Proofs = append(out.Proofs, proofJSON{f.ID, f.Status, f.Why})
	}
	return out
}
