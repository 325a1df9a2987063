package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch/internal/firewall"
)

// Egress says how this container's egress is closed.
type Egress struct {
	// Mode is one of those ways.
	Mode string
	// Interfaces are those that could carry a packet out.
	Interfaces []string
	// Proven is false when the launcher only declares that egress is closed.
	Proven bool
	// Detail says in a sentence what was observed.
	Detail string
}

// ObserveEgress returns an error when egress is not closed in the way that the environment names.
// It needs no privilege, and contacts nothing but loopback and the keeper.
func ObserveEgress() (Egress, error) { return observeEgress(context.Background()) }

func observeEgress(ctx context.Context) (Egress, error) {
	e := Egress{Mode: os.Getenv(gate.EnvEgress)}
	all, err := net.Interfaces()
	if err != nil {
		return e, fmt.Errorf("listing the network interfaces: %w", err)
	}
	e.Interfaces = externalInterfaces(all)
	switch e.Mode {
	case "", EgressNone:
		e.Mode = EgressNone
		if len(e.Interfaces) > 0 {
			return e, fmt.Errorf("the container has a network (%s) and nothing closes it", strings.Join(e.Interfaces, ", "))
		}
		e.Proven, e.Detail = true, "there is no interface but loopback"
	case EgressNftables:
		if err := firewall.Probe(); err != nil {
			return e, err
		}
		e.Proven, e.Detail = true, "the default-deny rules rejected a test packet"
	case EgressNetworkPolicy:
		if err := observeNetworkPolicy(ctx, e.Interfaces); err != nil {
			return e, err
		}
		e.Proven, e.Detail = true, "the keeper answered, and its canary port did not"
	case EgressExternal:
		e.Detail = "the launcher declares that egress is closed outside the container"
	default:
		return e, fmt.Errorf("%s=%q is not none, nftables, networkpolicy or external", gate.EnvEgress, e.Mode)
	}
	return e, nil
}

// fallbackTunnels appear, down, in every new network namespace once their modules are loaded.
var fallbackTunnels = []string{"sit0", "tunl0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"}

// externalInterfaces returns the interfaces that could carry a packet out. Apart from the fallback
// tunnels, one that is down counts too, because a launcher may still be bringing it up.
func externalInterfaces(all []net.Interface) []string {
	var names []string
	for _, link := range all {
		unusedTunnel := link.Flags&net.FlagUp == 0 && slices.Contains(fallbackTunnels, link.Name)
		if link.Flags&net.FlagLoopback == 0 && !unusedTunnel {
			names = append(names, link.Name)
		}
	}
	return names
}

func checkEgress() *Refusal {
	_, err := ObserveEgress()
	return refuseEgress(err)
}

func refuseEgress(err error) *Refusal {
	remedy := "use imgtool run or --network none; or start as root with NET_ADMIN and " + gate.EnvEgress +
		"=nftables; or, behind a NetworkPolicy, set " + gate.EnvEgress + "=external"
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errNotEnforced):
		remedy = "use a cluster whose network plugin enforces NetworkPolicy, and let no other policy open this pod's egress"
	case os.Getenv(gate.EnvEgress) == EgressNetworkPolicy:
		remedy = "set the pod and its keeper up as imgtool run --engine kubernetes --dry-run prints them"
	}
	return refuse(CheckEgress, remedy, "%v", err)
}

// installFirewall installs the nftables rules if the launcher asked for them.
func installFirewall(fromPolicy []egress.Rule) *Refusal {
	if os.Getenv(gate.EnvEgress) != EgressNftables {
		return nil
	}
	allowed, err := parseAllowed(os.Getenv(gate.EnvEgressAllow))
	if err != nil {
		return refuse(CheckEgress, "write ADDRESS[/BITS]:PORT, separated by commas", "%s: %v", gate.EnvEgressAllow, err)
	}
	for _, rule := range fromPolicy {
		// Only the keeper resolves names, so the firewall allows none.
		if rule.Name == "" {
			allowed = append(allowed, rule)
		}
	}
	switch err := firewall.Install(allowed); {
	case errors.Is(err, os.ErrPermission):
		return refuse(CheckEgress, "start as root with NET_ADMIN (--user 0 --cap-add NET_ADMIN), or use --network none",
			"%s=nftables, but this launch may not install firewall rules", gate.EnvEgress)
	case err != nil:
		return refuse(CheckEgress, "use a kernel with nftables, or use --network none", "%v", err)
	}
	return nil
}

func parseAllowed(list string) ([]egress.Rule, error) {
	entries := strings.Fields(strings.ReplaceAll(list, ",", " "))
	rules, err := egress.ParseAll(entries)
	for i, rule := range rules {
		if rule.Name != "" {
			return nil, fmt.Errorf("%q is a name, which only a keeper can allow", entries[i])
		}
	}
	return rules, err
}
