package keeper

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/policyfile"
)

func TestNothingLeadsToTheDashboardsAddress(t *testing.T) {
	var reached atomic.Int32
	listener := listen(t, wire.RelayHost+":0")
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			reached.Add(1)
			_ = conn.Close()
		}
	}()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	host := upstream.Start(t)
	host.SSH(t, app) // for its keys
	config := testConfig(t, entry(host, "http://git.example.com:"+port+"/a.git"), entry(host, "ssh://git@ssh.example.com:"+port+"/b.git"))
	config.Policy.Egress.Allow = []string{"127.0.0.0/8:" + port, "a.example.com:" + port}
	config.Policy.Services = []policyfile.Service{{URL: "http://api.example.com:" + port, Credential: policyfile.Credential{File: host.PasswordFile}}}
	deps := testDependencies()
	deps.lookup = func(context.Context, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("::ffff:" + wire.RelayHost)}, nil
	}
	r := start(t, config, deps)

	for _, request := range []string{
		connect(wire.RelayHost + ":" + port), connect("[::ffff:7f00:56]:" + port), connect("a.example.com:" + port),
		get("a.example.com:" + port), get("api.example.com:" + port),
	} {
		_, body := r.raw(request)
		require.Contains(t, body, "egress-dashboard", request)
		require.NotContains(t, body, "to allow it")
	}
	for _, repo := range r.keeper.routes.all {
		require.Contains(t, r.gitFails("/", "ls-remote", repo.upstream.URL), "egress-dashboard")
	}
	// A redirect and LFS storage are asked for this way.
	for _, name := range []string{"git.example.com", "storage.example.com", wire.RelayHost} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+name+":"+port, nil)
		require.NoError(t, err)
		_, err = r.keeper.routes.all[0].upstream.RoundTrip(request)
		require.ErrorContains(t, err, "egress-dashboard")
	}
	require.Zero(t, reached.Load())
}
