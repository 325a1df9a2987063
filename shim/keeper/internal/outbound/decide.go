// Package outbound decides where the keeper may connect for an agent, and connects there.
package outbound

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/imgtool/imgtool/internal/publicip"
	"github.com/imgtool/imgtool/shim/egress"
)

// The IDs that refusals carry.
const (
	ruleUnlisted = "egress-unlisted"
	rulePrivate  = "egress-private"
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
		t.Host = addr.String()
	}
	return t
}

// Refusal is the error for a target that the policy does not allow.
type Refusal struct {
	Rule   string
	Reason string
	// Allow is the line of a policy that would allow the target, if one can.
	Allow string
}

func (r *Refusal) Error() string {
	if r.Allow == "" {
		return fmt.Sprintf("%s [rule %s]", r.Reason, r.Rule)
	}
	return fmt.Sprintf("%s [rule %s]; to allow it, add to the policy: %s", r.Reason, r.Rule, r.Allow)
}

// Rules are a policy's egress.allow.
type Rules []egress.Rule

// Lists reports whether a rule names the target as it is written. A name is never looked up to
// find out, because the query itself would carry data out.
func (rules Rules) Lists(t Target) bool {
	if addr, err := netip.ParseAddr(t.Host); err == nil {
		return rules.allowAddr(addr, t.Port)
	}
	return slices.ContainsFunc(rules, func(rule egress.Rule) bool { return rule.AllowsName(t.Host, t.Port) })
}

func (rules Rules) allowAddr(addr netip.Addr, port uint16) bool {
	return slices.ContainsFunc(rules, func(rule egress.Rule) bool { return rule.AllowsAddr(addr, port) })
}

// permitted returns those of an allowed name's addresses that may be dialled.
func (rules Rules) permitted(t Target, resolved []netip.Addr) ([]netip.Addr, error) {
	var addrs []netip.Addr
	for _, addr := range resolved {
		if publicip.Addr(addr) || rules.allowAddr(addr, t.Port) {
			addrs = append(addrs, addr.Unmap())
		}
	}
	if len(addrs) > 0 {
		return addrs, nil
	}
	first := Target{resolved[0].Unmap().String(), t.Port}
	return nil, &Refusal{rulePrivate, fmt.Sprintf("%s resolves to %s, which is not a public address", t, first.Host), allowLine(first)}
}

// Unlisted returns the refusal of a target that no rule names.
func Unlisted(t Target) *Refusal {
	return &Refusal{ruleUnlisted, t.String() + " is not in egress.allow", allowLine(t)}
}

// allowLine returns the policy line that would allow a target, or nothing. It never suggests more
// than the one target, whatever an agent wrote as its host.
func allowLine(t Target) string {
	if rule, err := egress.Parse(t.String()); err != nil || !(Rules{rule}).Lists(t) {
		return ""
	}
	return fmt.Sprintf("egress: {allow: [%q]}", t)
}
