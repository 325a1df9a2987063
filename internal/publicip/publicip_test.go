package publicip

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestARangeIsPublicOnlyAsAWhole(t *testing.T) {
	const public = `192.0.2.0/24 192.0.2.1/32 172.32.0.0/11 2001:db8::/32 64:ff9b::192.0.2.0/120
		2002:c000:200::/40 2002:c000:201:1::/64`
	for text := range strings.FieldsSeq(public) {
		assert.True(t, Range(netip.MustParsePrefix(text)), text)
	}
	const notPublic = `0.0.0.0/0 0.0.0.0/1 128.0.0.0/1 126.0.0.0/7 127.0.0.1/32 10.1.0.0/16 168.0.0.0/8
		169.254.0.0/16 192.0.0.0/22 ::/0 ::1/128 2000::/3 2002::/15 2002::/16 2002:7f00::/24
		64:ff9b::/64 64:ff9b::/96 64:ff9b::10.0.0.0/104 fd00::/8`
	for text := range strings.FieldsSeq(notPublic) {
		assert.False(t, Range(netip.MustParsePrefix(text)), text)
	}
	assert.False(t, Addr(netip.Addr{}))
}
