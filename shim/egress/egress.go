// Package egress reads the entries of a policy's egress.allow and says what each one allows. It
// resolves and dials nothing.
package egress

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Rule allows one TCP port on a name, on the names below a wildcard, or on a range of addresses.
type Rule struct {
	// Name is a lower-case host name or *.DOMAIN, and empty in a rule about addresses.
	Name   string
	Prefix netip.Prefix
	Port   uint16
}

// Parse reads NAME:PORT, *.DOMAIN:PORT or ADDRESS[/BITS]:PORT. An IPv6 address goes in brackets:
// [2001:db8::1]:443, [2001:db8::]/32:443 or [2001:db8::/32]:443.
func Parse(entry string) (Rule, error) {
	if strings.Contains(entry, "://") {
		return Rule{}, fmt.Errorf("%q is a URL; write HOST:PORT, such as api.example.com:443", entry)
	}
	colon := strings.LastIndexByte(entry, ':')
	port, err := strconv.ParseUint(entry[colon+1:], 10, 16)
	if colon < 0 || err != nil || port == 0 {
		return Rule{}, fmt.Errorf("%q needs one port from 1 to 65535, as in api.example.com:443", entry)
	}
	host, rule := entry[:colon], Rule{Port: uint16(port)}
	if inner, bracketed := strings.CutPrefix(host, "["); bracketed && strings.Contains(inner, "]") {
		host = strings.Replace(inner, "]", "", 1)
	} else if strings.Contains(host, ":") && !strings.Contains(host, "/") {
		return Rule{}, fmt.Errorf("%q is ambiguous; put an IPv6 address in brackets, as in [2001:db8::1]:443", entry)
	}
	if prefix, ok := parsePrefix(host); ok {
		rule.Prefix = prefix
		return rule, nil
	}
	rule.Name = normalName(host)
	if !isHostName(strings.TrimPrefix(rule.Name, "*.")) {
		return Rule{}, fmt.Errorf("%q is not NAME:PORT, *.DOMAIN:PORT or ADDRESS[/BITS]:PORT", entry)
	}
	return rule, nil
}

// ParseAll reads every entry.
func ParseAll(entries []string) ([]Rule, error) {
	rules := make([]Rule, len(entries))
	for i, entry := range entries {
		var err error
		if rules[i], err = Parse(entry); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

// AllowsName reports whether the rule names this host and port. A wildcard matches the names below
// its domain at any depth, and not the domain itself.
func (r Rule) AllowsName(name string, port uint16) bool {
	name = normalName(name)
	if port != r.Port || !isHostName(name) {
		return false
	}
	if domain, wild := strings.CutPrefix(r.Name, "*"); wild {
		return strings.HasSuffix(name, domain)
	}
	return name == r.Name
}

// AllowsAddr reports whether the rule's range holds this address and port.
func (r Rule) AllowsAddr(addr netip.Addr, port uint16) bool {
	return port == r.Port && r.Prefix.Contains(addr.Unmap())
}

func parsePrefix(text string) (netip.Prefix, bool) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), addr.Zone() == ""
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err == nil && !prefix.Addr().Is4In6()
}

func normalName(name string) string {
	// ASCII only: Unicode folding would turn the Kelvin sign into a k.
	return strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, strings.TrimSuffix(name, "."))
}

// isHostName reports whether name is a lower-case DNS name. A last label of digits is refused as a
// mistyped address.
func isHostName(name string) bool {
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(name) <= 253 && strings.Trim(labels[len(labels)-1], "0123456789") != ""
}
