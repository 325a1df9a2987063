package publicip

import (
	"net/netip"
	"strings"

	"github.com/imgtool/imgtool/shim/egress"
)

// Rule reports whether an entry of egress.allow leads only to the internet. A name does, since the
// keeper dials its private addresses only if those are listed too.
func Rule(rule egress.Rule) bool {
	if rule.Name == "" {
		return Range(rule.Prefix)
	}
	return !strings.HasSuffix("."+rule.Name, ".localhost")
}

// IsDashboard reports whether an address is the one at which imgtool's dashboard listens. In a
// container it is the relay's, so no client there can mean another server by it.
func IsDashboard(addr netip.Addr) bool {
	return addr.Unmap() == netip.AddrFrom4([4]byte{127, 0, 0, 86})
}
