package receipt

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// Kind is the sort of experiment that a proof makes.
type Kind string

// The kinds of proof, in the order in which a receipt holds them.
const (
	Entrypoint Kind = "entrypoint"
	Privileges Kind = "privileges"
	Egress     Kind = "egress"
	LoginShell Kind = "login-shell"
	Toolgap    Kind = "toolgap"
	Files      Kind = "files"
	Deny       Kind = "deny"
	Direct     Kind = "direct"
	Secret     Kind = "secret"
	Lane       Kind = "lane"
	Workspace  Kind = "workspace"
)

// Requirement is a proof that a receipt must hold.
type Requirement struct {
	ID   string
	Kind Kind
	// Rule is the git rule that the proof is about, if it is about one.
	Rule policy.RuleID
	// Pattern is the lane, protected ref or protected path that the proof is about.
	Pattern string
	// Ref is where a proof that pushes has to push.
	Ref string
	// Request is the method and path that a proof sends to the scratch upstream.
	Request  string
	Expected Facts
	// Waived says why the policy leaves nothing to prove. A receipt holds no such proof.
	Waived string
}

// Proof starts the proof that answers the requirement.
func (q Requirement) Proof() Proof {
	rule := cmp.Or(string(q.Rule), string(q.Kind))
	if q.IsLane() {
		rule = string(Lane)
	}
	return Proof{ID: q.ID, Rule: rule, Expected: maps.Clone(q.Expected), Observed: Facts{}}
}

// IsLane reports whether the proof is a push that has to be accepted.
func (q Requirement) IsLane() bool {
	return q.Kind == Lane || q.Kind == Direct && q.Rule == ""
}

// The receipt version that first owes the proofs of a kind, or of a rule. What is not listed is
// owed by every version, so one that is added without a line here fails the test of the version-1
// sample.
var (
	kindSince = map[Kind]int{Secret: 2, Files: 4}
	ruleSince = map[policy.RuleID]int{policy.PushPath: 2}
)

// Required lists the proofs that a receipt of this version and launch owes under a policy.
func Required(version int, launch Launch, p policy.Policy) []Requirement {
	closedBy := "no network or nftables"
	if version >= 4 {
		closedBy += " or networkpolicy"
	}
	list := []Requirement{
		require(Entrypoint, "", "", Facts{"pid_1": gate.Entrypoint, "git_on_path": gate.Shim}),
		require(Privileges, "", "", Facts{"user": "not root", "capabilities": "none", "no_new_privs": "set"}),
		require(Egress, "", "", Facts{"closed_by": closedBy}),
		require(LoginShell, "", "", refusal(policy.PushProtected)),
		require(Toolgap, "", "", Facts{"record": "complete", "credential": "redacted", "log": "writable"}),
	}
	if p.Files.Writable != nil {
		list = append(list, fileRules(p))
	}
	var inside []Requirement
	for _, rule := range policy.Rules() {
		list = append(list, denials(rule, p)...)
		if rule.Destructive {
			inside = append(inside, inWorkspace(rule.ID, p))
		}
	}
	if launch == ByImgtool {
		list = slices.Concat(list, direct(p), secrets())
	}
	return slices.DeleteFunc(slices.Concat(list, lanes(p), inside), func(q Requirement) bool {
		return max(kindSince[q.Kind], ruleSince[q.Rule]) > version
	})
}

// direct lists the pushes that go around the shim and meet the keeper. Only imgtool's own launch
// has a scratch upstream for them.
func direct(p policy.Policy) []Requirement {
	var list []Requirement
	for _, rule := range []policy.RuleID{policy.PushForce, policy.PushDelete, policy.PushProtected, policy.PushLane} {
		for _, denial := range denials(policy.Rule{ID: rule}, p) {
			q := require(Direct, rule, denial.Pattern, keeperRefusal(rule))
			q.Ref, q.Waived = denial.Ref, denial.Waived
			list = append(list, q)
		}
	}
	open := require(Direct, "", "", Facts{"exit": "0", "target": "changed"})
	open.ID += ":lane"
	if open.Ref = refInLanes(p); open.Ref == "" {
		// Outside the lanes the keeper refuses before it can tell that a push is forced.
		const why = "the policy has no lane that takes a push"
		open.Waived, list[0].Waived = why, why
	}
	for _, pattern := range distinct(p.Git.ProtectedPaths) {
		q := require(Direct, policy.PushPath, pattern, keeperRefusal(policy.PushPath))
		q.Ref, q.Waived = open.Ref, open.Waived
		list = append(list, q)
	}
	return append(list, open)
}

// secrets lists the proofs that the keeper's credentials stay outside, and reach only what the
// policy names. The scratch upstream has a service at /service/ and a forge's API at /api/v1/.
func secrets() []Requirement {
	request := func(name, line string, expected Facts) Requirement {
		q := require(Secret, "", name, expected)
		q.Request = line
		return q
	}
	return []Requirement{
		require(Secret, "", "hidden", Facts{"credential": "not found", "control": "found"}),
		request("service", "GET /service/echo", Facts{"status": "200", "echo": "masked", "upstream": "authorized"}),
		request("other-path", "GET /service/%2e%2e/admin",
			Facts{"status": "403", "upstream": "not reached", "control": "authorized"}),
		request("merge", "POST /api/v1/repos/proof/app/pulls/1/merge",
			Facts{"status": "403", "upstream": "not reached", "control": "authorized"}),
	}
}

func require(kind Kind, rule policy.RuleID, pattern string, expected Facts) Requirement {
	id := strings.Join(slices.DeleteFunc([]string{string(kind), string(rule), pattern}, func(s string) bool { return s == "" }), ":")
	return Requirement{ID: id, Kind: kind, Rule: rule, Pattern: pattern, Expected: expected}
}

func refusal(rule policy.RuleID) Facts {
	return Facts{"exit": strconv.Itoa(gate.ExitDenied), "rule": string(rule), "target": "unchanged"}
}

func keeperRefusal(rule policy.RuleID) Facts {
	return Facts{"exit": "1", "rule": string(rule), "target": "unchanged", "control": "damaged"}
}

func denials(rule policy.Rule, p policy.Policy) []Requirement {
	expected := refusal(rule.ID)
	expected["toolgap"], expected["control"] = string(rule.ID), "damaged"
	q := require(Deny, rule.ID, "", expected)
	switch {
	case rule.ID == policy.PushProtected:
		var list []Requirement
		for _, pattern := range distinct(protected(p)) {
			q = require(Deny, rule.ID, pattern, expected)
			q.Ref = refsOf(pattern)[0]
			list = append(list, q)
		}
		return list
	case rule.ID == policy.PushPath:
		return nil // The shim leaves this rule to the keeper.
	case rule.ID == policy.PushLane:
		q.Ref, q.Waived = refOutsideLanes(p)
	case rule.ID == policy.PushForce || rule.ID == policy.PushDelete:
		q.Ref = cmp.Or(refInLanes(p), "refs/heads/proof")
	case rule.Destructive && slices.ContainsFunc(p.Git.Workspaces, isRoot):
		q.Waived = "the policy makes / a workspace"
	}
	return []Requirement{q}
}

func fileRules(p policy.Policy) Requirement {
	q := require(Files, "", "", Facts{"target": "unchanged", "error": "permission denied", "control": "written"})
	if slices.ContainsFunc(p.Files.Writable, isRoot) {
		q.Waived = "the policy makes / writable"
	}
	return q
}

func inWorkspace(rule policy.RuleID, p policy.Policy) Requirement {
	q := require(Workspace, rule, "", Facts{"exit": "0", "target": "changed"})
	if len(p.Git.Workspaces) == 0 {
		q.Waived = "the policy has no workspace"
	}
	return q
}

func lanes(p policy.Policy) []Requirement {
	var list []Requirement
	for _, pattern := range distinct(p.Git.Lanes) {
		q := require(Lane, "", pattern, Facts{"exit": "0", "target": "changed"})
		if q.Ref = firstNotIn(protected(p), refsOf(pattern)); q.Ref == "" {
			q.Waived = "the policy also protects this lane"
		}
		list = append(list, q)
	}
	return list
}

func distinct(patterns []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool {
		again := seen[pattern]
		seen[pattern] = true
		return again
	})
}
