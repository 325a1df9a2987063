// Package publicip tells the internet's addresses from those that lead to this machine, its site or
// its cloud.
package publicip

import (
	"net/netip"
	"slices"
)

var (
	notPublic = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("10.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"), // carriers, VPN meshes, pod networks
		netip.MustParsePrefix("127.0.0.0/8"),
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's host agent
		netip.MustParsePrefix("169.254.0.0/16"),
		netip.MustParsePrefix("172.16.0.0/12"),
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("192.168.0.0/16"),
		netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("224.0.0.0/3"), // multicast and reserved
		netip.MustParsePrefix("2001::/32"),   // Teredo
	}
	// carriers are the IPv6 ranges in which an IPv4 address follows the prefix.
	carriers = []netip.Prefix{
		netip.MustParsePrefix("::ffff:0:0/96"),
		netip.MustParsePrefix("64:ff9b::/96"), // NAT64
		netip.MustParsePrefix("2002::/16"),    // 6to4
	}
	global6 = netip.MustParsePrefix("2000::/3")
)

// Addr reports whether an address is public.
func Addr(addr netip.Addr) bool {
	return addr.Zone() == "" && Range(netip.PrefixFrom(addr, addr.BitLen()))
}

// Range reports whether every address of a range is public. An IPv6 address that stands for an IPv4
// address is judged by that one.
func Range(r netip.Prefix) bool {
	for _, carrier := range carriers {
		if holds(carrier, r) {
			raw := r.Addr().As16()
			carried := netip.AddrFrom4([4]byte(raw[carrier.Bits()/8:]))
			return Range(netip.PrefixFrom(carried, min(32, r.Bits()-carrier.Bits())))
		}
	}
	return (r.Addr().Is4() || holds(global6, r)) &&
		!slices.ContainsFunc(notPublic, r.Overlaps) && !slices.ContainsFunc(carriers, r.Overlaps)
}

func holds(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}
