package kube

import (
	"context"
	"fmt"
	"slices"
)

// networkPolicy is what matters of somebody else's policy.
type networkPolicy struct {
	Metadata metadata
	Spec     struct {
		PodSelector selector
		PolicyTypes []string
		Egress      []any
	}
}

type selector struct {
	MatchLabels      map[string]string
	MatchExpressions []struct {
		Key, Operator string
		Values        []string
	}
}

// refuseOtherPolicies fails if another NetworkPolicy gives the agent any egress. Policies add up, and one
// that opens DNS or the internet leaves the canary closed.
func (m *manifests) refuseOtherPolicies(ctx context.Context) error {
	var list struct{ Items []networkPolicy }
	if err := m.get(ctx, &list, "networkpolicies.networking.k8s.io"); err != nil {
		return err
	}
	labels := m.labels(agentRole)
	// The Job adds these to its pod.
	for _, prefix := range []string{"", "batch.kubernetes.io/"} {
		labels[prefix+"job-name"], labels[prefix+"controller-uid"] = agentName(m.name), "unknown"
	}
	for _, p := range list.Items {
		// With a policy of this name in the way, the run's own can't be made, and the run doesn't start.
		if p.Metadata.Name == agentName(m.name) {
			continue
		}
		if len(p.Spec.Egress) > 0 && slices.Contains(p.Spec.PolicyTypes, "Egress") && p.Spec.PodSelector.matches(labels) {
			return fmt.Errorf("the NetworkPolicy %s would let the agent past its keeper; add {key: %s, operator: NotIn, values: [%s]} "+
				"to its podSelector's matchExpressions, or use another namespace", p.Metadata.Name, roleLabel, agentRole)
		}
	}
	return nil
}

func (s selector) matches(labels map[string]string) bool {
	for key, wanted := range s.MatchLabels {
		if value, found := labels[key]; !found || value != wanted {
			return false
		}
	}
	for _, e := range s.MatchExpressions {
		value, found := labels[e.Key]
		listed := found && slices.Contains(e.Values, value)
		if fails := map[string]bool{"In": !listed, "NotIn": listed, "Exists": !found, "DoesNotExist": found}; fails[e.Operator] {
			return false
		}
	}
	return true
}
