package agentrun

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPortsArePublishedOnLoopbackAlone(t *testing.T) {
	ports, err := parsePorts([]string{"3000", "8080:80", "127.0.0.1:1:2/tcp", "0:65535"})
	require.NoError(t, err)
	require.Equal(t, []port{{3000, 3000}, {8080, 80}, {1, 2}, {0, 65535}}, ports)
	for _, spec := range []string{"", "0", "80:0", "65536", "65536:80", "0.0.0.0:80:80", "53/udp", "80-90", "http", "80\n"} {
		_, err := parsePorts([]string{spec})
		require.ErrorContains(t, err, "[HOST_PORT:]PORT", spec)
	}
}
