package busproxy

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALongMessageHidesNoLaterRefusal(t *testing.T) {
	var refused []string
	readRefusals(strings.NewReader("C4: -> a.b call c.d.E at /"+strings.Repeat("x", 1<<20)+"\n*DENIED*\n"+
		"C5: -> a.b call c.d.Allowed at /\nB5: <- :1.2 return from C5\n"+
		"C6: -> x.y call c.d.F at /\n*HIDDEN* (ping)\n*REWRITTEN*\n"), func(message string) { refused = append(refused, message) })
	require.Len(t, refused, 2)
	require.Regexp(t, "^a.b call c.d.E at /x+$", refused[0])
	require.Equal(t, "x.y call c.d.F at /", refused[1])
}

func TestAClientPastTheLimitIsTurnedAway(t *testing.T) {
	folder := t.TempDir()
	// This stands in for the proxy, and only keeps its connections open.
	proxy, err := listen(folder + "/proxy")
	require.NoError(t, err)
	defer proxy.Close()
	listener, err := listen(folder + "/bus")
	require.NoError(t, err)
	defer listener.Close()
	go relayAll(listener, folder+"/proxy")

	var last net.Conn
	for i := range maxClients + 1 {
		last, err = net.Dial("unix", folder+"/bus")
		require.NoError(t, err)
		defer last.Close()
		if i < maxClients {
			passed, err := proxy.Accept()
			require.NoError(t, err)
			defer passed.Close()
		}
	}
	require.NoError(t, last.SetDeadline(time.Now().Add(10*time.Second)))
	_, err = last.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
}
