// Package outbound decides where the keeper may connect for an agent, and connects there.
package outbound

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/publicip"
	"github.com/imgtool/imgtool/shim/egress"
)

// The IDs that refusals carry.
const (
	ruleUnlisted  = "egress-unlisted"
	rulePrivate   = "egress-private"
	ruleDenied    = "egress-denied"
	ruleDashboard = "egress-dashboard"
)

// Target is where a client wants to go.
type Target struct {
	Host string
	Port uint16
}

func (t Target) String() string { return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port))) }

// Canonical returns the target with its host in lower case, and without a final dot.
func (t Target) Canonical() Target {
	if rule, err := egress.Parse(t.String()); err == nil && rule.Name != "" {
		t.Host = rule.Name
	} else if addr, err := netip.ParseAddr(t.Host); err == nil {
		t.Host = addr.Unmap().String()
	}
	return t
}

// Refusal is the error for a target that the policy does not allow.
type Refusal struct {
	Rule   string
	Reason string
	// Allow is the line of a policy that would allow the target, if one can.
	Allow string
	// Ask is the target for which deny-gate ask may get an approval, if any.
	Ask string
}

func (r *Refusal) Error() string {
	if r.Ask != "" {
		return fmt.Sprintf("%s [rule %s]; to ask the owner for it, run: deny-gate ask %s --why TEXT", r.Reason, r.Rule, r.Ask)
	}
	if r.Allow == "" {
		return fmt.Sprintf("%s [rule %s]", r.Reason, r.Rule)
	}
	return fmt.Sprintf("%s [rule %s]; to allow it, add to the policy: %s", r.Reason, r.Rule, r.Allow)
}

// Rules say where an agent may connect.
type Rules struct {
	// Allow is egress.allow with the owner's approvals. Deny holds the exact targets that the owner
	// has denied, and goes first.
	Allow, Deny []egress.Rule
	// Approvable reports whether an approval would open a target. It is nil if nobody answers.
	Approvable func(Target) bool
}

// Lists reports whether a rule names the target as it is written. A name is never looked up to
// find out, because the query itself would carry data out.
func (rules Rules) Lists(t Target) bool {
	return matches(rules.Allow, t) && !rules.Denies(t) && !isDashboard(t)
}

// Denies reports whether the owner has denied the target.
func (rules Rules) Denies(t Target) bool { return matches(rules.Deny, t) }

func matches(rules []egress.Rule, t Target) bool {
	addr, err := netip.ParseAddr(t.Host)
	return slices.ContainsFunc(rules, func(rule egress.Rule) bool {
		if err == nil {
			return rule.AllowsAddr(addr, t.Port)
		}
		return rule.AllowsName(t.Host, t.Port)
	})
}

func isDashboard(t Target) bool {
	addr, _ := netip.ParseAddr(t.Host)
	return publicip.IsDashboard(addr)
}

// errDashboard refuses the one address that no policy opens.
var errDashboard = &Refusal{Rule: ruleDashboard, Reason: "127.0.0.86 is the dashboard's address, which no run may reach"}

// permits reports whether an allowed name's address may be dialled.
func (rules Rules) permits(addr netip.Addr, port uint16) bool {
	t := Target{addr.String(), port}
	return publicip.Addr(addr) && !rules.Denies(t) || rules.Lists(t)
}

// permitted returns those of an allowed name's addresses that may be dialled.
func (rules Rules) permitted(t Target, resolved []netip.Addr) ([]netip.Addr, error) {
	var addrs []netip.Addr
	for _, addr := range resolved {
		if rules.permits(addr, t.Port) {
			addrs = append(addrs, addr.Unmap())
		}
	}
	if len(addrs) > 0 {
		return addrs, nil
	}
	first := Target{resolved[0].Unmap().String(), t.Port}
	return nil, rules.refuse(first, rulePrivate, fmt.Sprintf("%s resolves to %s, which is not a public address", t, first.Host))
}

// Unlisted returns the refusal of a target that the rules don't list.
func (rules Rules) Unlisted(t Target) *Refusal {
	return rules.refuse(t, ruleUnlisted, t.String()+" is not in egress.allow")
}

// refuse returns a refusal that says how the target could be allowed. In a named run, one that has
// a line for the policy is a request to the owner.
func (rules Rules) refuse(t Target, rule, reason string) *Refusal {
	refusal := &Refusal{Rule: rule, Reason: reason, Allow: allowLine(t)}
	switch {
	case isDashboard(t):
		return new(*errDashboard)
	case rules.Denies(t):
		return &Refusal{Rule: ruleDenied, Reason: "the owner has denied " + t.String()}
	case rules.Approvable == nil || refusal.Allow == "":
	case rules.Approvable(t):
		refusal.Ask = t.String()
	default:
		refusal.Reason, refusal.Allow = fmt.Sprint(reason, " and ", named.ErrForge), ""
	}
	return refusal
}

// allowLine returns the policy line that would allow a target, or nothing. It never suggests more
// than the one target, whatever an agent wrote as its host.
func allowLine(t Target) string {
	if rule, err := egress.Parse(t.String()); err != nil || !matches([]egress.Rule{rule}, t) {
		return ""
	}
	return fmt.Sprintf("egress: {allow: [%q]}", t)
}
