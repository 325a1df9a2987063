package keeper

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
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
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// api is a service at https://api.example.com:PORT/v1/, and a keeper that holds its key.
type api struct {
	*fixture
	server       *httptest.Server
	host, origin string
	client       *http.Client
}

func resolveToLoopback(context.Context, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
}

func startAPI(t *testing.T, handler http.HandlerFunc, change func(a *api, file *policyfile.File, deps *dependencies)) *api {
	t.Helper()
	a := &api{server: httptest.NewUnstartedServer(handler)}
	a.server.EnableHTTP2, a.server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	a.server.StartTLS()
	t.Cleanup(a.server.Close)
	a.host = fmt.Sprint("api.example.com:", a.server.Listener.Addr().(*net.TCPAddr).Port)
	a.origin = "https://" + a.host
	key, ca := filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(key, []byte(upstream.Password), 0o600))
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.server.Certificate().Raw}), 0o600))

	config, deps := testConfig(t), testDependencies()
	deps.lookup = resolveToLoopback
	config.Policy.Services = []policyfile.Service{{
		URL: a.origin + "/v1/", Credential: policyfile.Credential{File: key}, CAFile: ca, Placeholder: "MODEL_KEY",
	}}
	if change != nil {
		change(a, config.Policy, &deps)
	}
	a.fixture = start(t, config, deps)
	proxy, err := url.Parse(a.relay.URL())
	require.NoError(t, err)
	transport := &http.Transport{Proxy: http.ProxyURL(proxy), TLSClientConfig: a.trust(), ForceAttemptHTTP2: true}
	t.Cleanup(transport.CloseIdleConnections)
	a.client = &http.Client{Transport: transport, Timeout: hangTimeout}
	return a
}

func (a *api) trust() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.keeper.Authority())
	return &tls.Config{RootCAs: roots, ServerName: "api.example.com"}
}

func (a *api) get(path string) *http.Response {
	a.t.Helper()
	response, err := a.client.Get(a.origin + path)
	require.NoError(a.t, err)
	a.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func connectThrough(t *testing.T, conn net.Conn, target string) net.Conn {
	t.Helper()
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: x\r\n\r\n", target)
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode)
	return conn
}

// send writes a request as it is, over HTTP/1.1. header ends in CRLF unless it is empty.
func (a *api) send(method, path, header string) (int, string) {
	a.t.Helper()
	conn := tls.Client(connectThrough(a.t, a.dial(), a.host), a.trust())
	defer conn.Close()
	fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: elsewhere.example.com\r\n%s\r\n", method, path, header)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(a.t, err)
	return read(a.t, response)
}

// tellKey answers whether any header holds the key.
func tellKey(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, "key=", strings.Contains(fmt.Sprint(r.Header), upstream.Password))
}

func TestAServiceGetsTheKeepersCredentialAndNoOther(t *testing.T) {
	basic := base64.StdEncoding.EncodeToString([]byte("robot:" + upstream.Password))
	for want, change := range map[string]func(*policyfile.Service){
		"Authorization: Bearer " + upstream.Password: func(*policyfile.Service) {},
		"Authorization: Basic " + basic:              func(s *policyfile.Service) { s.Credential.Username = "robot" },
		"X-Own-Key: " + upstream.Password:            func(s *policyfile.Service) { s.Header = "x-own-key" },
	} {
		seen := make(chan *http.Request, 1)
		a := startAPI(t, func(_ http.ResponseWriter, r *http.Request) { seen <- r },
			func(_ *api, file *policyfile.File, _ *dependencies) { change(&file.Services[0]) })
		name, value, _ := strings.Cut(want, ": ")
		status, _ := a.send("GET", "/v1/@scope%2fname?private=query", name+": theirs\r\nConnection: upgrade, "+name+"\r\n"+
			"Authorization: theirs\r\nX-Api-Key: theirs\r\nCookie: theirs\r\nX-HTTP-Method-Override: theirs\r\n"+
			"X_HTTP_Method_Override: theirs\r\nX-Original-URL: theirs\r\nUpgrade: theirs\r\nAnthropic-Beta: kept\r\n")
		require.Equal(t, http.StatusOK, status)

		r := <-seen
		require.Equal(t, []string{value}, r.Header[name])
		require.NotContains(t, fmt.Sprint(r.Header), "theirs")
		require.Equal(t, "kept", r.Header.Get("Anthropic-Beta"))
		require.Equal(t, a.host+"/v1/@scope%2fname?private=query", r.Host+r.RequestURI)
		require.Equal(t, "GET "+a.origin+"/v1/@scope%2fname", a.last(audit.Request).Target)
		require.Contains(t, a.env, "MODEL_KEY=held-by-the-deny-gate-keeper")
	}
}

func TestNoTrailerBringsAKeyOfTheClients(t *testing.T) {
	a := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
		fmt.Fprint(w, r.Trailer)
	}, nil)
	_, body := a.send("POST", "/v1/x", "Transfer-Encoding: chunked\r\nTrailer: X-Api-Key\r\n\r\n1\r\nx\r\n0\r\nX-Api-Key: theirs\r\n")
	require.Equal(t, "xmap[]", body)
}

func TestOtherPathsAndMethodsNeverGetTheCredential(t *testing.T) {
	for _, listed := range []bool{false, true} {
		a := startAPI(t, tellKey, func(a *api, file *policyfile.File, _ *dependencies) {
			file.Services[0].Methods = []string{"GET", "POST"}
			if listed {
				file.Egress.Allow = []string{a.host}
			}
		})
		for _, request := range []string{
			"DELETE /v1/x", "GET /", "GET /v1", "GET /v10/x", "GET /V1/x", "GET /v1/../admin", "GET /v1/%2e%2E/admin",
			"GET /v1/..%2fadmin", "GET /v1/%252e%252e/admin", "GET /v1/..;/admin", `GET /v1/..\admin`, "GET /v1/.%00./admin",
			"GET /v1/%c0%ae%c0%ae/admin", "GET /v1/%ef%bc%8e%ef%bc%8e/admin", "GET /v1/..%20/admin", "GET //v1/x",
			"GET /admin?/v1/", "GET /admin/../v1/x", "GET https://elsewhere.example.com/admin",
			"POST /v1/acme/app.git/git-receive-pack", "POST /v1/acme/app.git/git-%72eceive-pack",
		} {
			method, path, _ := strings.Cut(request, " ")
			status, body := a.send(method, path, "")
			if listed {
				require.Equal(t, "key=false", body, request)
			} else {
				require.Equal(t, http.StatusForbidden, status, request)
			}
		}
		_, body := a.send("GET", "/v1/compare/a...b", "")
		require.Equal(t, "key=true", body)
		status, _ := a.send("CONNECT", a.host, "")
		require.Equal(t, http.StatusMethodNotAllowed, status)
		// Plain HTTP to the same port is no request to the service.
		_, body = a.raw("GET http://" + a.host + "/v1/x HTTP/1.1\r\nHost: x\r\n\r\n")
		require.NotEqual(t, "key=true", body)
	}
	status, _ := startAPI(t, tellKey, nil).send("TRACE", "/v1/x", "")
	require.Equal(t, http.StatusForbidden, status)
}

func TestNoRedirectCarriesTheCredential(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(tellKey))
	defer other.Close()
	a := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusTemporaryRedirect)
		} else {
			tellKey(w, r)
		}
	}, func(a *api, file *policyfile.File, _ *dependencies) {
		file.Egress.Allow = []string{a.host, other.Listener.Addr().String()}
	})
	for to, want := range map[string]string{other.URL: "key=false", "/admin": "key=false", "/v1/y": "key=true"} {
		_, body := read(t, a.get("/v1/x?to="+to))
		require.Equal(t, want, body, to)
	}
}

func TestAnEchoOfTheCredentialIsMasked(t *testing.T) {
	const key = upstream.Password
	stars := strings.Repeat("*", len(key))
	a := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
		switch w.Header().Set("X-Echo", key); r.URL.Path {
		case "/v1/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			packer := gzip.NewWriter(w)
			defer packer.Close()
			fmt.Fprint(packer, "bad key ", key)
		case "/v1/stored":
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(key))
		case "/v1/brotli":
			w.Header().Set("Content-Encoding", "br")
			fmt.Fprint(w, "what may hide the key")
		case "/v1/spelled":
			fmt.Fprint(w, url.QueryEscape(key), " ", strings.ReplaceAll(key, "/", `\/`), " ",
				base64.StdEncoding.EncodeToString([]byte(r.Header.Get("Authorization"))))
		default:
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Set-Cookie", "session=1")
			w.Header().Set("Trailer", "X-Last")
			fmt.Fprint(w, "bad key ", key[:10])
			w.(http.Flusher).Flush()
			fmt.Fprint(w, key[10:])
			w.Header().Set("X-Last", key)
		}
	}, nil)

	response := a.get("/v1/split")
	_, body := read(t, response)
	require.Equal(t, []string{"bad key " + stars, stars, stars, ""},
		[]string{body, response.Header.Get("X-Echo"), response.Trailer.Get("X-Last"), response.Header.Get("Set-Cookie")})
	status, _ := a.send("GET", "/v1/split", "")
	require.Equal(t, http.StatusOK, status, "the early hints are dropped")

	_, body = a.send("GET", "/v1/gzip", "Accept-Encoding: gzip, br\r\n")
	require.Equal(t, "bad key "+stars, body)
	_, body = a.send("GET", "/v1/stored", "Range: bytes=1-\r\n")
	require.Equal(t, stars, body)
	status, _ = a.send("GET", "/v1/brotli", "Accept-Encoding: br\r\n")
	require.Equal(t, http.StatusBadGateway, status)
	_, body = read(t, a.get("/v1/spelled"))
	require.Regexp(t, `^\*+ \*+ QmVhcmVyI.\*+.?=*$`, body)
}

func TestEachEventArrivesBeforeTheNextIsSent(t *testing.T) {
	// Each ends as the key starts. The server sends none until the client has the one before.
	events := []string{"data: upstream-\n\n", `{"text":"upstream"}`, "u", "ups"}
	next := make(chan string)
	defer close(next)
	a := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Protocol", r.Proto)
		w.(http.Flusher).Flush()
		for event := range next {
			fmt.Fprint(w, event)
			w.(http.Flusher).Flush()
		}
	}, func(_ *api, _ *policyfile.File, deps *dependencies) { deps.stallTimeout = 500 * time.Millisecond })
	response := a.get("/v1/stream")
	require.Equal(t, "HTTP/2.0 HTTP/2.0", response.Proto+" "+response.Header.Get("X-Protocol"))
	for i, event := range events {
		if i == 1 {
			time.Sleep(time.Second) // a silent server is no stalled client
		}
		next <- event
		got := make([]byte, len(event))
		_, err := io.ReadFull(response.Body, got)
		require.NoError(t, err)
		require.Equal(t, event, string(got))
	}
}

func TestAWebSocketGetsTheCredentialAndMasksIt(t *testing.T) {
	a := startAPI(t, websocket.Handler(func(conn *websocket.Conn) {
		_ = websocket.Message.Send(conn, conn.Request().Header.Get("Authorization"))
		_, _ = io.Copy(conn, conn)
	}).ServeHTTP, nil)
	config, err := websocket.NewConfig("wss://"+a.host+"/v1/responses", a.origin)
	require.NoError(t, err)
	conn, err := websocket.NewClient(config, tls.Client(connectThrough(t, a.dial(), a.host), a.trust()))
	require.NoError(t, err)
	defer conn.Close()
	for _, want := range []string{"Bearer " + strings.Repeat("*", len(upstream.Password)), "ping u"} {
		var got string
		require.NoError(t, websocket.Message.Receive(conn, &got))
		require.Equal(t, want, got)
		require.NoError(t, websocket.Message.Send(conn, "ping u"))
	}
}

func TestNothingElseIsIntercepted(t *testing.T) {
	a := startAPI(t, tellKey, func(a *api, file *policyfile.File, _ *dependencies) {
		file.Egress.Allow = []string{a.host, a.server.Listener.Addr().String(), strings.Replace(a.host, "api", "www", 1)}
	})
	release1, err := net.Dial("tcp", a.link.Address)
	require.NoError(t, err)
	defer release1.Close()
	require.NoError(t, wire.Write(release1, wire.Greeting{Version: 1, Token: testToken, Purpose: wire.Relay}))

	for target, conn := range map[string]net.Conn{strings.Replace(a.host, "api", "www", 1): a.dial(), a.host: release1} {
		config := a.server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		config.ServerName = "example.com"
		require.NoError(t, tls.Client(connectThrough(t, conn, target), config).Handshake(), "the server's own certificate")
	}
}

func TestGitIsNotOfferedHTTP2(t *testing.T) {
	for _, c := range []struct {
		agent, want string
		service     bool
	}{{"curl/8", "h2", true}, {"git/2.39", "", true}, {"curl/8", "", false}} {
		a := startAPI(t, tellKey, func(a *api, file *policyfile.File, _ *dependencies) {
			if file.Repositories = []policyfile.Repository{{URL: a.origin + "/app"}}; !c.service {
				file.Services = nil
			}
		})
		transport := a.client.Transport.(*http.Transport)
		transport.ProxyConnectHeader = http.Header{"User-Agent": {c.agent}}
		require.Equal(t, c.want, a.get("/v1/x").TLS.NegotiatedProtocol, c)
	}
}
