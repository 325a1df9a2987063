package clearance

import (
	"cmp"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

type fact struct{ Name, Value string }

// facts says what the box proved, and with what.
func (b *box) facts() []fact {
	r, p := b.receipt, b.policy()
	facts := []fact{{"gate", r.GateDigest}, {"image", cmp.Or(r.ImageDigest, "not named")}, {"policy", r.PolicyDigest}}
	workspaces, egress := list(p.Git.Workspaces), list(p.Egress.Allow)
	if p.Git.Project != "" {
		workspaces += ", and the project " + p.Git.Project
	}
	if run := r.RunPolicy; run != nil {
		facts = append(facts, fact{"run's policy", "the file " + run.FileDigest})
	} else {
		facts = append(facts, fact{"run's policy", "not proved"})
		egress += ", unless a run's policy says otherwise"
	}
	facts = append(facts, []fact{
		{"lanes", list(p.Git.Lanes)}, {"protected", list(p.ProtectedRefs())}, {"protected paths", list(p.Git.ProtectedPaths)},
		{"workspaces", workspaces}, {"user", p.Launch.User}, {"sockets allowed", list(p.Launch.AllowSockets)},
		{"egress allowed", egress},
	}...)
	if p.Files.Writable != nil {
		facts = append(facts, fact{"writable", list(p.Files.Writable)})
	}
	if r.RunPolicy != nil {
		facts = append(facts, keeperFacts(r.RunPolicy)...)
	}
	machine := "not recorded"
	if id := cmp.Or(r.Machine.ID, r.Machine.Boot); id != "" {
		machine = short(id)
	}
	facts = append(facts, []fact{{"machine", machine}, {"engine", r.Engine}, {"kernel", r.Kernel}, {"git", r.Git}}...)
	if b.signedBy != "" {
		facts = append(facts, fact{"signed by", b.name + ".pub, " + b.signedBy})
	}
	return facts
}

func keeperFacts(run *receipt.RunPolicy) []fact {
	var repositories, services []string
	for _, r := range run.Repositories {
		if r.Forge != "" {
			r.URL += " (" + r.Forge + " at " + r.API + ")"
		}
		repositories = append(repositories, r.URL)
	}
	for _, s := range run.Services {
		services = append(services, s.URL+" ("+cmp.Or(strings.Join(s.Methods, " "), "every method")+")")
	}
	facts := []fact{{"repositories", list(repositories)}, {"services", list(services)}, {"agent", cmp.Or(run.Agent, "none")}}
	if len(run.DBus) > 0 {
		facts = append(facts, fact{"D-Bus calls", list(run.DBus)})
	}
	return facts
}

func (b *box) policy() policy.Policy {
	p, _ := policy.Parse([]byte(b.receipt.Policy)) // a receipt counts only once its policy has parsed
	return p
}

func list(entries []string) string { return cmp.Or(strings.Join(entries, ", "), "none") }

// short cuts a digest to what a reader compares.
func short(value string) string {
	if receipt.IsDigest(value) {
		return value[:19] + "…"
	}
	return value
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
