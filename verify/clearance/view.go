package clearance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

const unsigned = "Receipts are unsigned: whoever can write to a box or to the folder of receipts can forge one. This report switches nothing on."

// view is what every format shows. Its text is as the receipts have it; each format escapes it.
type view struct {
	Cleared bool
	Verdict string
	Summary string
	Boxes   []boxView
	// Shared are the facts on which all boxes agree, and Notes what the verdict doesn't cover.
	Shared   []fact
	Notes    []string
	Sections []section
}

type boxView struct {
	Name     string
	Problems []string
	Launch   string
	Facts    []fact
}

type fact struct{ Name, Value string }

type section struct {
	Title, Lead string
	kinds       []receipt.Kind
	Rows        []row
}

type row struct {
	id           string
	Label, About string
	// Cells has one finding a box, and nil where the box has none for this row.
	Cells []*receipt.Finding
}

func (t *Table) view() view {
	v := view{Cleared: t.Cleared(), Verdict: "NOT CLEARED", Notes: t.notes(), Sections: t.sections()}
	for _, b := range t.boxes {
		v.Boxes = append(v.Boxes, b.view())
	}
	v.Shared = extractShared(v.Boxes)
	blocked := t.names(func(b *box) bool { return len(b.problems) > 0 })
	v.Summary = fmt.Sprintf("%d of %d boxes cleared. Held back: %s.", len(t.boxes)-len(blocked), len(t.boxes), strings.Join(blocked, ", "))
	if v.Cleared {
		same := "gate and policy"
		if t.terms.SameImage {
			same = "gate, policy and image"
		}
		v.Verdict = "CLEARED"
		v.Summary = fmt.Sprintf("%d of %[1]d boxes cleared. Each has a complete, passing receipt for the same %s, at most %s old.", len(t.boxes), same, formatAge(t.terms.MaxAge))
	}
	return v
}

func (t *Table) names(chosen func(*box) bool) []string {
	var names []string
	for _, b := range t.boxes {
		if chosen(b) {
			names = append(names, b.name)
		}
	}
	return names
}

func (t *Table) notes() []string {
	var notes []string
	note := func(format string, applies func(*box) bool) {
		if names := t.names(func(b *box) bool { return b.receipt != nil && applies(b) }); len(names) > 0 {
			notes = append(notes, fmt.Sprintf(format, strings.Join(names, ", ")))
		}
	}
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
	return append(notes, unsigned)
}

func (b *box) view() boxView {
	v := boxView{Name: b.name, Problems: b.problems}
	r := b.receipt
	if r == nil {
		return v
	}
	v.Launch = map[receipt.Launch]string{
		receipt.ByImgtool:   "imgtool's launch",
		receipt.ByOwner:     "the owner's own launch",
		receipt.ByOwnerExec: "the owner's own launch, by exec",
	}[r.Launch]
	if r.GateMounted {
		v.Launch += ", gate mounted"
	}
	v.Launch += ", " + formatTime(r.Time)
	// A receipt counts only once its policy has parsed.
	p, _ := policy.Parse([]byte(r.Policy))
	list := func(entries []string) string { return cmp.Or(strings.Join(entries, ", "), "none") }
	v.Facts = []fact{
		{"gate", r.GateDigest}, {"policy", r.PolicyDigest}, {"image", cmp.Or(r.ImageDigest, "not named")},
		{"lanes", list(p.Git.Lanes)}, {"protected", list(p.ProtectedRefs())}, {"workspaces", list(p.Git.Workspaces)},
		{"egress allowed", list(p.Egress.Allow)}, {"engine", r.Engine}, {"kernel", r.Kernel}, {"git", r.Git},
	}
	return v
}

// extractShared moves out of the boxes the facts that are the same in all that have a receipt.
func extractShared(boxes []boxView) []fact {
	var shared []fact
	if i := slices.IndexFunc(boxes, func(b boxView) bool { return b.Facts != nil }); i >= 0 {
		shared = slices.DeleteFunc(slices.Clone(boxes[i].Facts), func(f fact) bool {
			return slices.ContainsFunc(boxes, func(b boxView) bool { return b.Facts != nil && !slices.Contains(b.Facts, f) })
		})
	}
	for i := range boxes {
		boxes[i].Facts = slices.DeleteFunc(boxes[i].Facts, func(f fact) bool { return slices.Contains(shared, f) })
	}
	return shared
}

func (t *Table) sections() []section {
	sections := []section{
		{
			Title: "Denied by the shim",
			Lead:  "The command exits 86 under its rule and changes nothing. Through the real git, the same command does the damage.",
			kinds: []receipt.Kind{receipt.Deny},
		},
		{
			Title: "Denied around the shim",
			Lead:  "The real git pushes through the keeper, and upstream does not move. Sent straight upstream, the same push does the damage.",
			kinds: []receipt.Kind{receipt.Direct},
		},
		{
			Title: "Secrets",
			Lead:  "The keeper's credential stays outside the container, and goes only where the policy says.",
			kinds: []receipt.Kind{receipt.Secret},
		},
		{
			Title: "The launch",
			Lead:  "What the container looks like from inside.",
			kinds: []receipt.Kind{receipt.Entrypoint, receipt.Privileges, receipt.Egress, receipt.LoginShell, receipt.Toolgap},
		},
		{
			Title: "Still allowed",
			Lead:  "Ordinary work goes through.",
			kinds: []receipt.Kind{receipt.Lane, receipt.Workspace},
		},
	}
	for i := range sections {
		for column, b := range t.boxes {
			for j, f := range b.findings {
				if slices.Contains(sections[i].kinds, f.Kind) {
					sections[i].rowOf(f.Requirement, len(t.boxes)).Cells[column] = &b.findings[j]
				}
			}
		}
	}
	return slices.DeleteFunc(sections, func(s section) bool { return len(s.Rows) == 0 })
}

func (s *section) rowOf(q receipt.Requirement, boxes int) *row {
	i := slices.IndexFunc(s.Rows, func(r row) bool { return r.id == q.ID })
	if i < 0 {
		i = len(s.Rows)
		s.Rows = append(s.Rows, row{
			id: q.ID, Label: strings.TrimSpace(q.Proof().Rule + " " + q.Pattern),
			About: about(q), Cells: make([]*receipt.Finding, boxes),
		})
	}
	return &s.Rows[i]
}

func about(q receipt.Requirement) string {
	if q.Kind == receipt.Secret {
		return map[string]string{
			"hidden":     "no process or added file holds the credential",
			"service":    "a service gets the credential, and its echo is masked",
			"other-path": "a path that leaves the service is refused",
			"merge":      "a merge through the forge's API is refused",
		}[q.Pattern]
	}
	for _, rule := range policy.Rules() {
		switch {
		case rule.ID != q.Rule:
		case q.Kind == receipt.Workspace:
			return rule.Denies + " in a workspace"
		case rule.Destructive:
			return rule.Denies + " outside the workspaces"
		default:
			return rule.Denies
		}
	}
	return map[receipt.Kind]string{
		receipt.Entrypoint: "PID 1 is the gate's entrypoint, and git is the shim",
		receipt.Privileges: "not root, no capabilities, no way to gain any",
		receipt.Egress:     "the network is closed",
		receipt.LoginShell: "a login shell finds the shim too",
		receipt.Toolgap:    "denials are logged, without credentials",
		receipt.Direct:     "a push to a lane still arrives upstream",
		receipt.Lane:       "a push to this lane",
	}[q.Kind]
}

func statusOf(cell *receipt.Finding) string {
	if cell == nil {
		return "-"
	}
	return string(cell.Status)
}

// Verdict is the box's verdict in a word.
func (b boxView) Verdict() string {
	if len(b.Problems) > 0 {
		return "not cleared"
	}
	return "cleared"
}
