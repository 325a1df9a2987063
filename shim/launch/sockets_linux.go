package launch

import (
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"

	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch/internal/mounts"
	"github.com/imgtool/imgtool/shim/launch/internal/sockets"
)

// socketSearch lists the sockets that lead out of the container.
type socketSearch func(mounts.Table) ([]string, error)

func checkSockets(search socketSearch, table mounts.Table, allowed []string) *Refusal {
	const remedy = "keep it out of the container, or list it under launch.allow_sockets in the image's policy"
	found, err := search(table)
	if err != nil {
		return refuse(CheckSockets, "mount /proc in the container", "listing the sockets: %v", err)
	}
	for _, socket := range found {
		// /var/run/x and /run/x are one socket.
		matches := func(entry string) bool { return entry == socket || socket[0] == '/' && sameFile(entry, socket) }
		if !slices.ContainsFunc(allowed, matches) {
			return refuse(CheckSockets, remedy, "the socket %s is a way to act outside the container", socket)
		}
	}
	return nil
}

// checkDaemons refuses a daemon that is reached by TCP, such as a pod's Docker sidecar, in a launch
// that has a network.
func checkDaemons(allowed []egress.Rule) *Refusal {
	mode := os.Getenv(gate.EnvEgress)
	for _, variable := range sockets.Variables {
		address, err := url.Parse(os.Getenv(variable))
		if err != nil || address.Scheme != "tcp" || mode != EgressNftables && mode != EgressExternal {
			continue
		}
		port, _ := strconv.ParseUint(address.Port(), 10, 16)
		addr, _ := netip.ParseAddr(address.Hostname())
		if !slices.ContainsFunc(allowed, func(rule egress.Rule) bool {
			return rule.AllowsName(address.Hostname(), uint16(port)) || rule.AllowsAddr(addr, uint16(port))
		}) {
			return refuse(CheckSockets,
				"keep that daemon from the container, or list its address under egress.allow in the image's policy",
				"%s names a daemon at %s, which is a way to act outside the container", variable, address.Host)
		}
	}
	return nil
}
