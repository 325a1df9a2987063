package firewall

import (
	"encoding/binary"
	"net"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/egress"
)

// dockerResolver lies on loopback, but dockerd answers there and asks the outside world.
var dockerResolver = net.IP{127, 0, 0, 11}

// Router solicitation, neighbour solicitation and advertisement, and the multicast listener report:
// without them IPv6 reaches no allowed address. Only a process with NET_RAW can send them itself.
var neighbourDiscovery = []byte{133, 135, 136, 143}

const loopbackIndex = 1

// rules returns the chain's rules in order. They track no connections, so an incoming connection is
// no way out either.
func rules(allowed []egress.Rule) [][]expr.Any {
	accept := []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}
	loopback := meta(expr.MetaKeyOIF, binary.NativeEndian.AppendUint32(nil, loopbackIndex)...)
	ipv4, ipv6 := meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV4), meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV6)
	tcp := meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP)

	all := [][]expr.Any{
		slices.Concat(loopback, ipv4, []expr.Any{destination(net.IPv4len), compare(expr.CmpOpNeq, dockerResolver)}, accept),
		slices.Concat(loopback, ipv6, accept),
	}
	for _, kind := range neighbourDiscovery {
		all = append(all, slices.Concat(ipv6, meta(expr.MetaKeyL4PROTO, unix.IPPROTO_ICMPV6), transport(0, kind), accept))
	}
	for _, rule := range allowed {
		family, address := ipv6, rule.Prefix.Addr().AsSlice()
		if rule.Prefix.Addr().Is4() {
			family = ipv4
		}
		size := len(address)
		within := []expr.Any{
			destination(size),
			&expr.Bitwise{
				SourceRegister: 1, DestRegister: 1, Len: uint32(size),
				Mask: net.CIDRMask(rule.Prefix.Bits(), 8*size), Xor: make([]byte, size),
			},
			compare(expr.CmpOpEq, address),
		}
		all = append(all, slices.Concat(family, within, tcp, transport(2, binary.BigEndian.AppendUint16(nil, rule.Port)...), accept))
	}
	// Reject rather than drop, so that a client fails at once instead of hanging.
	return append(all,
		slices.Concat(tcp, []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}),
		[]expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}},
	)
}

func meta(key expr.MetaKey, value ...byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, compare(expr.CmpOpEq, value)}
}

func transport(offset uint32, value ...byte) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: uint32(len(value))},
		compare(expr.CmpOpEq, value),
	}
}

// destination loads the destination address from the header of the family whose addresses have this
// size.
func destination(size int) expr.Any {
	offset := uint32(24)
	if size == net.IPv4len {
		offset = 16
	}
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: uint32(size)}
}

func compare(op expr.CmpOp, value []byte) expr.Any {
	return &expr.Cmp{Op: op, Register: 1, Data: value}
}
