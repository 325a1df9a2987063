package outbound

import (
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/egress"
)

func rulesOf(t *testing.T, entries ...string) Rules {
	t.Helper()
	rules, err := egress.ParseAll(entries)
	require.NoError(t, err)
	return Rules{Allow: rules}
}

func TestWhichAddressesANameMayHave(t *testing.T) {
	rules := rulesOf(t, "10.1.0.0/16:443", "10.2.0.0/16:80")
	permits := func(text string) bool {
		_, err := rules.permitted(Target{"a.example.com", 443}, []netip.Addr{netip.MustParseAddr(text)})
		return err == nil
	}
	for text := range strings.FieldsSeq(`192.0.2.1 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:192.0.2.1 64:ff9b::192.0.2.1 2002:c000:201::1
		10.1.2.3 ::ffff:10.1.2.3`) {
		require.True(t, permits(text), text)
	}
	for text := range strings.FieldsSeq(`127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.2.0.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1
		198.18.0.1 192.0.0.8 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::127.0.0.1 ::ffff:127.0.0.1
		::ffff:169.254.1.1 ::ffff:0:a00:1 64:ff9b::10.0.0.1 64:ff9b::127.0.0.1 64:ff9b:1::1 2002:7f00:1::1 2001::1 2001:db8::1%eth0`) {
		require.False(t, permits(text), text)
	}
}

func TestWhichTargetsAreListed(t *testing.T) {
	rules := rulesOf(t, "api.example.com:443", "*.example.org:443", "192.0.2.0/24:443")
	for host, want := range map[string]bool{
		"API.example.com.": true, "a.b.example.org": true, "192.0.2.7": true, "::ffff:192.0.2.7": true,
		"example.org": false, "badexample.org": false, "api.example.com.example.net": false, "*.example.org": false,
		"192.0.3.1": false, "3221225991": false, "0xc0.0.2.7": false, "192.0.02.7": false, "::1%.example.org": false,
	} {
		require.Equal(t, want, rules.Lists(Target{host, 443}), host)
		require.False(t, rules.Lists(Target{host, 80}), host)
	}
}

// The line that a refusal suggests allows its target, and never a wildcard or a range.
func FuzzAllowLine(f *testing.F) {
	for _, seed := range []string{"a.example.com:443", "[2001:db8::1]:1", "*.example.com:443", "0.0.0.0/0:443", `a", "b:1`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, hostPort string) {
		target, err := TargetOf(&url.URL{Host: hostPort})
		line := allowLine(target)
		if err != nil || line == "" {
			return
		}
		rules := rulesOf(t, strings.Split(line, `"`)[1])
		require.True(t, rules.Lists(target))
		require.NotContains(t, line, "*")
		require.NotContains(t, line, "/")
	})
}

func TestNoRuleOpensTheDashboardsAddress(t *testing.T) {
	rules := rulesOf(t, "0.0.0.0/0:80", "[::/0]:80", "127.0.0.86:80")
	for _, host := range []string{"127.0.0.86", "::ffff:127.0.0.86", "::ffff:7f00:56", "::ffff:127.0.0.86%lo"} {
		require.False(t, rules.Lists(Target{host, 80}), host)
		require.Empty(t, rules.Unlisted(Target{host, 80}).Allow)
		addrs, err := rules.permitted(Target{"a.example.com", 80}, []netip.Addr{netip.MustParseAddr(host), netip.MustParseAddr("127.0.0.85")})
		require.NoError(t, err)
		require.Equal(t, []netip.Addr{netip.MustParseAddr("127.0.0.85")}, addrs)
	}
}
