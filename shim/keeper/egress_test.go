package keeper

import (
	"bufio"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/audit"
)

// fakeResolver gives the answers that a test sets, and notes each query.
type fakeResolver struct {
	mu      sync.Mutex
	answers []string
	asked   []string
}

// lookup gives each answer once, and the last one from then on.
func (n *fakeResolver) lookup(_ context.Context, name string) ([]netip.Addr, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.asked = append(n.asked, name); len(n.answers) == 0 {
		return nil, errors.New("no such host")
	}
	var addrs []netip.Addr
	for text := range strings.FieldsSeq(n.answers[min(len(n.asked), len(n.answers))-1]) {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs, nil
}

func startEgress(t *testing.T, resolver *fakeResolver, allow ...string) *fixture {
	t.Helper()
	config, deps := testConfig(t), testDependencies()
	config.Policy.Egress.Allow, deps.lookup = allow, resolver.lookup
	return start(t, config, deps)
}

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// startEchoSite starts a server that answers with its own address and the request's Host.
func startEchoSite(t *testing.T, address string) (port string) {
	t.Helper()
	listener := listen(t, address)
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:gosec // a test's server
		fmt.Fprint(w, host, " ", r.Host, r.Header.Get("Proxy-Authorization"))
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return port
}

func get(target string) string { return "GET http://" + target + "/ HTTP/1.1\r\nHost: other\r\n\r\n" }

func connect(target string) string {
	return "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n"
}

// tunnel sends a request right behind the CONNECT, half-closes, and returns all that comes back.
func (r *fixture) tunnel(target string) string {
	r.t.Helper()
	conn := r.dial()
	_, err := io.WriteString(conn, connect(target)+"GET / HTTP/1.0\r\nHost: inner\r\n\r\n")
	require.NoError(r.t, err)
	require.NoError(r.t, conn.(*net.TCPConn).CloseWrite())
	answer, err := io.ReadAll(conn)
	require.NoError(r.t, err)
	return string(answer)
}

func TestCurlWorksUnchanged(t *testing.T) {
	testenv.Need(t, "curl")
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "over TLS") }))
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	secure, plain := server.URL[strings.LastIndexByte(server.URL, ':')+1:], startEchoSite(t, "127.0.0.2:0")
	r := startEgress(t, &fakeResolver{}, "127.0.0.1:"+secure, "127.0.0.2:"+plain)

	// The certificate is the server's own, so nobody stood in between.
	out, err := r.try("/", "curl", "-sS", "--cacert", ca, server.URL)
	require.NoError(t, err, out)
	require.Equal(t, "over TLS", out)
	require.Equal(t, "127.0.0.1:"+secure, r.last(audit.Connect).Target)

	out, err = r.try("/", "curl", "-sS", "http://127.0.0.2:"+plain+"/private-path?key=1")
	require.NoError(t, err, out)
	require.Equal(t, "127.0.0.2 127.0.0.2:"+plain, out)
	require.Equal(t, "connect allowed 127.0.0.2:"+plain+" at 127.0.0.2", r.last(audit.Connect).Describe())
}

func TestPlainDownloadsArriveWhole(t *testing.T) {
	testenv.Need(t, "curl")
	content := randomBytes(3 << 20)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		if req.URL.Path == "/sized" {
			w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		}
		_, _ = io.WriteString(w, content)
	}))
	defer server.Close()
	r := startEgress(t, &fakeResolver{}, server.Listener.Addr().String())
	for _, path := range []string{"/sized", "/chunked"} {
		dir := t.TempDir()
		out, err := r.try(dir, "curl", "-fsS", "-o", "file", server.URL+path)
		require.NoError(t, err, out)
		body, err := os.ReadFile(filepath.Join(dir, "file"))
		require.NoError(t, err)
		require.Equal(t, oidOf(content), oidOf(string(body)))
	}
	require.Len(t, r.records(audit.Connect), 2)
}

func TestLoopbackBypassesTheProxyUnlessARuleListsIt(t *testing.T) {
	require.Contains(t, startEgress(t, &fakeResolver{}, "api.example.com:443").env, "no_proxy=127.0.0.86,localhost,127.0.0.1,::1")
	require.Contains(t, startEgress(t, &fakeResolver{}, "127.0.0.0/8:80", "localhost:80").env, "no_proxy=127.0.0.86,::1")
}

func TestAnUnlistedNameIsRefusedWithoutAQuery(t *testing.T) {
	port, resolver := startEchoSite(t, "127.0.0.1:0"), &fakeResolver{answers: []string{"127.0.0.1"}}
	r := startEgress(t, resolver, "api.example.com:1", "*.example.org:"+port, "127.0.0.1:"+port)
	for _, target := range []string{"api.example.com:" + port, "example.org:" + port, "data.example.net:" + port} {
		for _, request := range []string{get(target), connect(target)} {
			status, body := r.raw(request)
			require.Equal(t, http.StatusForbidden, status)
			line := `egress: {allow: ["` + target + `"]}`
			require.Contains(t, body, line)
			require.Equal(t, line, r.last(audit.Connect).Allow)
		}
	}
	require.Empty(t, resolver.asked)
}

func TestANameWithAPrivateAddressNeedsItsRange(t *testing.T) {
	port := startEchoSite(t, "127.0.0.1:0")
	for _, answer := range []string{"127.0.0.1", "::ffff:127.0.0.1"} {
		r := startEgress(t, &fakeResolver{answers: []string{answer}}, "*.example.org:"+port)
		status, _ := r.raw(connect("a.example.org:" + port))
		require.Equal(t, http.StatusForbidden, status)
		require.Equal(t, `egress: {allow: ["127.0.0.1:`+port+`"]}`, r.last(audit.Connect).Allow)
	}
}

func TestEachConnectionResolvesOnceAndDialsThatAnswer(t *testing.T) {
	port := startEchoSite(t, "127.0.0.2:0")
	startEchoSite(t, "127.0.0.3:"+port)
	startEchoSite(t, "127.0.0.4:"+port)
	resolver := &fakeResolver{answers: []string{"127.0.0.2", "127.0.0.4 127.0.0.3", "127.0.0.4"}}
	target := "a.example.org:" + port
	r := startEgress(t, resolver, target, "127.0.0.2/31:"+port)

	require.Contains(t, r.tunnel(target), "127.0.0.2 inner")
	_, body := r.raw(get(target))
	require.Equal(t, "127.0.0.3 "+target, body)
	require.Contains(t, r.tunnel(target), "403 Forbidden")
	require.Len(t, resolver.asked, 3)
}

func TestTheCompanyProxyIsHonoured(t *testing.T) {
	asked := make(chan string, 4)
	company := listen(t, "127.0.0.1:0")
	go func() {
		for conn, err := company.Accept(); err == nil; conn, err = company.Accept() {
			in := bufio.NewReader(conn)
			if request, err := http.ReadRequest(in); err == nil {
				asked <- request.Method + " " + request.RequestURI + " " + request.Header.Get("Proxy-Authorization")
				_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nfrom the proxy")
				_ = conn.(*net.TCPConn).CloseWrite()
				_, _ = io.Copy(io.Discard, in)
			}
			_ = conn.Close()
		}
	}()
	config, deps, resolver := testConfig(t), testDependencies(), &fakeResolver{}
	config.Policy.Egress.Allow, deps.lookup = []string{"api.example.com:443", "api.example.com:80"}, resolver.lookup
	deps.proxy = func(*url.URL) (*url.URL, error) { return url.Parse("http://me:pw@" + company.Addr().String()) }
	r := start(t, config, deps)

	require.Contains(t, r.tunnel("api.example.com:443"), "from the proxy")
	require.Equal(t, "CONNECT api.example.com:443 Basic bWU6cHc=", <-asked)
	_, body := r.raw(get("api.example.com"))
	require.Equal(t, "from the proxy", body)
	require.Equal(t, "GET http://api.example.com/ Basic bWU6cHc=", <-asked)

	status, _ := r.raw("TRACE http://api.example.com/ HTTP/1.1\r\nHost: x\r\nMax-Forwards: 0\r\n\r\n")
	require.Equal(t, http.StatusMethodNotAllowed, status)
	require.Contains(t, r.tunnel("other.example.com:443"), "egress-unlisted")
	resolver.mu.Lock()
	resolver.answers = []string{"127.0.0.1"}
	resolver.mu.Unlock()
	require.Contains(t, r.tunnel("api.example.com:443"), "egress-private")
	require.Empty(t, asked)
}
