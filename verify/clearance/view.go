package clearance

import (
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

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
	v := view{Cleared: t.Cleared(), Verdict: "NOT CLEARED", Summary: t.summary(), Notes: t.notes(), Sections: t.sections()}
	for _, b := range t.boxes {
		v.Boxes = append(v.Boxes, b.view())
	}
	v.Shared = extractShared(v.Boxes)
	if v.Cleared {
		v.Verdict = "CLEARED"
	}
	return v
}

func (t *Table) names(chosen func(*box) bool) []string {
	names := []string{}
	for _, b := range t.boxes {
		if chosen(b) {
			names = append(names, b.name)
		}
	}
	return names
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
	v.Facts = b.facts()
	return v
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
			kinds: []receipt.Kind{receipt.Entrypoint, receipt.Privileges, receipt.Egress, receipt.LoginShell, receipt.Toolgap, receipt.Files},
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
		receipt.Files:      "the real git can't write outside the writable folders",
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
