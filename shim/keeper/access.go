package keeper

import (
	"context"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"github.com/imgtool/imgtool/internal/briefing"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/service"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// access is what the container may reach. It never changes: in a named run, each answer and each edit
// of the policy makes a new one.
type access struct {
	// generation counts those before it.
	generation int
	file       *policyfile.File
	answers    named.Answers

	rules outbound.Rules
	// allowed are the entries of egress.allow that the owner has not denied, then the approved targets.
	allowed []string
	// readable are the approved targets that lead to a forge. They are no part of rules.
	readable map[outbound.Target]bool
	hosts    hosts
	// services is in the policy's order.
	services     []*service.Service
	certificates certificates
	// placeholders are the variables that hold a dummy.
	placeholders []string
	// briefing is the text of deny-gate rules.
	briefing string
}

// newAccess returns the successor of old, which it leaves as it is.
func (k *Keeper) newAccess(old *access, file *policyfile.File, answers named.Answers) (*access, error) {
	a := &access{
		generation: old.generation + 1, file: file, answers: maps.Clone(answers),
		readable: map[outbound.Target]bool{}, hosts: hosts{}, certificates: old.certificates,
	}
	if err := k.addHosts(a, old); err != nil {
		return nil, err
	}
	if err := k.addRules(a); err != nil {
		return nil, err
	}
	a.addPlaceholders()
	shown := *file
	shown.Egress.Allow = slices.Clone(a.allowed)
	for target := range a.readable {
		shown.Egress.Allow = append(shown.Egress.Allow, target.String())
	}
	slices.Sort(shown.Egress.Allow[len(a.allowed):])
	if a.briefing = Rules(&shown); k.isNamed {
		a.briefing = briefing.ForNamedRun(a.briefing)
	}
	return a, nil
}

// addRules lays the owner's answers over egress.allow.
func (k *Keeper) addRules(a *access) (err error) {
	var approved []string
	for _, text := range slices.Sorted(maps.Keys(a.answers)) {
		switch target, err := parseTarget(text); {
		case err != nil:
			return err
		case !a.answers[text]:
			rule, _ := egress.Parse(text) // parseTarget has parsed it
			a.rules.Deny = append(a.rules.Deny, rule)
		case !k.routes.isForge(target):
			approved = append(approved, text)
		case a.hosts[target] != nil:
			a.readable[target] = true
		}
	}
	a.allowed = slices.DeleteFunc(slices.Clone(a.file.Egress.Allow), func(entry string) bool {
		rule, _ := egress.Parse(entry)
		return slices.Contains(a.rules.Deny, rule) || slices.Contains(approved, entry)
	})
	a.allowed = append(a.allowed, approved...)
	if k.isNamed {
		a.rules.Approvable = func(t outbound.Target) bool {
			t = t.Canonical()
			// The keeper can't tell a read from a push inside a tunnel.
			return !k.routes.isForge(t) || a.hosts[t] != nil && !a.readable[t]
		}
	}
	a.rules.Allow, err = egress.ParseAll(a.allowed)
	return err
}

func (a *access) addPlaceholders() {
	for _, entry := range a.file.Services {
		if entry.Placeholder != "" {
			a.placeholders = append(a.placeholders, entry.Placeholder)
		}
	}
	a.placeholders = append(a.placeholders, a.forgePlaceholders()...)
}

// parseTarget reads one exact HOST:PORT.
func parseTarget(text string) (outbound.Target, error) {
	if _, _, err := named.ParseTarget(text); err != nil {
		return outbound.Target{}, err
	}
	rule, _ := egress.Parse(text) // ParseTarget has parsed it
	if rule.Name == "" {
		rule.Name = rule.Prefix.Addr().String()
	}
	return outbound.Target{Host: rule.Name, Port: rule.Port}, nil
}

// reachable returns the keeper's own hosts and then the allowed ones, as egress.allow spells them.
func (a *access) reachable() (entries []string) {
	for _, h := range a.hosts {
		// The container's own port 443 is not given away for a guess.
		if !h.alias || !isLoopback(h.target.Host) {
			entries = append(entries, h.target.String())
		}
	}
	slices.Sort(entries)
	return append(entries, a.allowed...)
}

func isLoopback(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return host == "localhost" || addr.IsLoopback()
}

// while returns a copy of the request that is cancelled once its grounds are withdrawn.
func (k *Keeper) while(r *http.Request, holds func(*access) bool) (*http.Request, context.CancelFunc) {
	ctx, cancel := k.access.While(r.Context(), holds)
	return r.WithContext(ctx), cancel
}
