package link_test

import (
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/keeper/link"
)

// answering returns a keeper that gives one answer and goes away.
func answering(t *testing.T, answer func(io.Writer)) *link.Keeper {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() {
		conn, err := listener.Accept()
		if _ = listener.Close(); err == nil && wire.Read(conn, wire.MaxGreeting, new(wire.Greeting)) == nil {
			answer(conn)
			_ = conn.Close()
		}
	}()
	return &link.Keeper{Address: listener.Addr().String()}
}

func replying(t *testing.T, reply wire.Reply) *link.Keeper {
	t.Helper()
	return answering(t, func(w io.Writer) { _ = wire.Write(w, reply) })
}

func TestHelloTellsFailuresApart(t *testing.T) {
	for keeper, want := range map[*link.Keeper]error{
		{Address: filepath.Join(t.TempDir(), "none")}:                                                 link.ErrUnreachable,
		link.FromEnv(func(name string) string { return map[string]string{link.EnvToken: "t"}[name] }): link.ErrUnreachable,
		answering(t, func(io.Writer) {}):                                                              link.ErrUnreachable,
		answering(t, func(w io.Writer) { _, _ = io.WriteString(w, "HTTP/1.1 200 OK\r\n\r\n") }):       link.ErrUnreachable,
		replying(t, wire.Reply{}):                                                                     link.ErrVersion,
		replying(t, wire.Reply{Version: wire.Version + 1}):                                            link.ErrVersion,
		replying(t, wire.Reply{Version: wire.Version, Error: wire.BadToken}):                          link.ErrToken,
		replying(t, wire.Reply{Version: wire.Version, Error: "something new"}):                        link.ErrRefused,
	} {
		_, err := keeper.Hello(t.Context())
		require.ErrorIs(t, err, want)
	}
}

func TestATokenThatWasAFile(t *testing.T) {
	require.Equal(t, "token", link.FromEnv(func(string) string { return "\ufefftoken\r\n" }).Token)
}

func TestAddresses(t *testing.T) {
	require.Nil(t, link.FromEnv(func(string) string { return "" }))
	for address, socket := range map[string]string{
		"/run/k.sock": "/run/k.sock", "unix:/run/k.sock": "/run/k.sock", "unix:///run/k.sock": "/run/k.sock", "k.sock": "k.sock",
		"keeper:8686": "", "tcp://keeper:8686": "", "[192.0.2.1]:8686": "",
	} {
		require.Equal(t, socket, (&link.Keeper{Address: address}).Socket(), address)
	}
}

func TestEnvironAndALostKeeper(t *testing.T) {
	routes := []wire.Route{{Prefix: "https://git.example.com/a", Path: "/git/0/a"}}
	session, err := replying(t, wire.Reply{Version: wire.Version, Routes: routes}).Hello(t.Context())
	require.NoError(t, err)
	relay, err := session.Relay(t.Context())
	require.NoError(t, err)
	defer relay.Close()

	at := relay.URL()
	require.ElementsMatch(t, []string{
		"HTTP_PROXY=" + at, "HTTPS_PROXY=" + at, "http_proxy=" + at, "https_proxy=" + at, "NO_PROXY=127.0.0.86", "no_proxy=127.0.0.86",
		"NODE_USE_ENV_PROXY=1", "GIT_CONFIG_COUNT=3", "GIT_CONFIG_KEY_0=user.name", "GIT_CONFIG_VALUE_0=Me",
		"GIT_CONFIG_KEY_1=url." + at + "/git/0/a.insteadOf", "GIT_CONFIG_VALUE_1=https://git.example.com/a",
		"GIT_CONFIG_KEY_2=lfs." + at + "/.locksverify", "GIT_CONFIG_VALUE_2=false",
	}, relay.Environ([]string{"https_proxy=old", "ALL_PROXY=old", "NO_PROXY=*", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=user.name", "GIT_CONFIG_VALUE_0=Me"}))

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, at, nil)
	require.NoError(t, err)
	response, err := new(http.Transport).RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusBadGateway, response.StatusCode)
}
