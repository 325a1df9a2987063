package egress

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	prefix := netip.MustParsePrefix
	for entry, want := range map[string]Rule{
		"API.example.com.:443":    {Name: "api.example.com", Port: 443},
		"*.example.org:80":        {Name: "*.example.org", Port: 80},
		"192.0.2.7:22":            {Prefix: prefix("192.0.2.7/32"), Port: 22},
		"192.0.2.7/24:5432":       {Prefix: prefix("192.0.2.0/24"), Port: 5432},
		"[2001:db8::1]:443":       {Prefix: prefix("2001:db8::1/128"), Port: 443},
		"[2001:db8::]/32:443":     {Prefix: prefix("2001:db8::/32"), Port: 443},
		"[2001:db8::/32]:443":     {Prefix: prefix("2001:db8::/32"), Port: 443},
		"2001:db8::/32:443":       {Prefix: prefix("2001:db8::/32"), Port: 443},
		"[::ffff:192.0.2.7]:8080": {Prefix: prefix("192.0.2.7/32"), Port: 8080},
	} {
		got, err := Parse(entry)
		require.NoError(t, err, entry)
		assert.Equal(t, want, got, entry)
	}
}

func TestParseNamesTheMistake(t *testing.T) {
	for entry, want := range map[string]string{
		"example.com":             "needs one port",
		"443":                     "needs one port",
		"example.com:0":           "needs one port",
		"example.com:65536":       "needs one port",
		"example.com:*":           "needs one port",
		"https://example.com:443": "is a URL",
		"2001:db8::1:443":         "in brackets",
		"*:443":                   "is not NAME:PORT",
		"a*.example.com:443":      "is not NAME:PORT",
		"192.0.2.300:443":         "is not NAME:PORT",
		"192.0.2.0/33:443":        "is not NAME:PORT",
		"example.com/path:443":    "is not NAME:PORT",
		"[fe80::1%eth0]:443":      "is not NAME:PORT",
		":443":                    "is not NAME:PORT",
	} {
		_, err := Parse(entry)
		assert.ErrorContains(t, err, want, entry)
	}
}

func TestAllows(t *testing.T) {
	rules, err := ParseAll([]string{"key.example.com:443", "*.example.org:443", "192.0.2.0/24:5432"})
	require.NoError(t, err)
	exact, wild, block := rules[0], rules[1], rules[2]

	assert.True(t, exact.AllowsName("KEY.example.com.", 443))
	assert.False(t, exact.AllowsName("key.example.com", 80))
	assert.False(t, exact.AllowsName("a.key.example.com", 443))
	assert.False(t, exact.AllowsName("\u212aey.example.com", 443))
	assert.True(t, wild.AllowsName("a.b.example.org", 443))
	for _, name := range []string{"example.org", ".example.org", "badexample.org", "a.example.org.example.net", "a/b.example.org"} {
		assert.False(t, wild.AllowsName(name, 443), name)
	}
	assert.False(t, block.AllowsName("", 5432))

	assert.True(t, block.AllowsAddr(netip.MustParseAddr("::ffff:192.0.2.9"), 5432))
	assert.False(t, block.AllowsAddr(netip.MustParseAddr("192.0.3.9"), 5432))
	assert.False(t, block.AllowsAddr(netip.MustParseAddr("192.0.2.9"), 443))
	assert.False(t, exact.AllowsAddr(netip.MustParseAddr("192.0.2.9"), 443))
}
