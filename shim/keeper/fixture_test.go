package keeper

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

const (
	testToken = "a-token-of-some-length"
	app       = "acme/app"
	mainRef   = "refs/heads/main"
	// hangTimeout keeps a failing test from hanging. No test measures time by it.
	hangTimeout = 2 * time.Minute
)

// fixture is a keeper, its relay, and the environment that an agent gets.
type fixture struct {
	t      *testing.T
	keeper *Keeper
	link   *link.Keeper
	relay  *link.Relay
	config Config
	env    []string
}

// testDependencies returns dependencies that resolve no name, have no company proxy, and wait an
// hour for a greeting.
func testDependencies() dependencies {
	deps := defaultDependencies()
	deps.lookup = func(_ context.Context, name string) ([]netip.Addr, error) {
		return nil, errors.New("no such host " + name)
	}
	deps.proxy = func(*url.URL) (*url.URL, error) { return nil, nil }
	deps.greetingTimeout = time.Hour
	return deps
}

func testConfig(t *testing.T, repositories ...policyfile.Repository) Config {
	t.Helper()
	return Config{
		Policy: &policyfile.File{Policy: policy.Default(), Repositories: repositories},
		Token:  testToken, Audit: filepath.Join(t.TempDir(), "audit.jsonl"), StateDir: t.TempDir(),
	}
}

func entry(host *upstream.Host, address string) policyfile.Repository {
	if strings.HasPrefix(address, "ssh://") {
		return policyfile.Repository{URL: address, Credential: policyfile.Credential{SSHKey: host.KeyFile}, KnownHosts: host.KnownHosts}
	}
	r := policyfile.Repository{URL: address, Credential: policyfile.Credential{File: host.PasswordFile, Username: upstream.User}}
	if strings.HasPrefix(address, "https://") {
		r.CAFile = host.CAFile
	}
	return r
}

func start(t *testing.T, config Config, deps dependencies) *fixture {
	t.Helper()
	k, err := newKeeper(config, deps)
	require.NoError(t, err)
	listener, err := Listen(t.Context(), "127.0.0.1:0")
	require.NoError(t, err)
	served := make(chan error)
	go func() { served <- k.Serve(listener) }()
	r := &fixture{t: t, keeper: k, config: config, link: &link.Keeper{Address: listener.Addr().String(), Token: testToken}}
	t.Cleanup(func() {
		require.NoError(t, k.Close())
		require.NoError(t, <-served)
		left, err := os.ReadDir(config.StateDir)
		require.NoError(t, err)
		require.Empty(t, left)
		log, _ := os.ReadFile(config.Audit)
		requireNoSecret(t, string(log))
	})
	session, err := r.link.Hello(t.Context())
	require.NoError(t, err)
	r.relay, err = session.Relay(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.relay.Close() })
	r.env = r.relay.Environ(append(upstream.Env(), "HOME="+t.TempDir(), "PATH="+upstream.AgentPath(t)))
	// git-lfs uses no proxy for loopback, and here the relay can't listen in the server's place.
	if all := config.Policy.Repositories; len(all) > 0 && regexp.MustCompile(`^https?://127\.`).MatchString(all[0].URL) {
		r.env = append(r.env, "GIT_CONFIG_PARAMETERS='lfs.url="+r.rewritten(all[0].URL)+"/info/lfs'")
	}
	return r
}

// startHTTP returns a host with one repository, a keeper for it, and a clone made through the
// keeper.
func startHTTP(t *testing.T) (*upstream.Host, *fixture, string) {
	t.Helper()
	host := upstream.Start(t)
	host.Create(t, app)
	r := start(t, testConfig(t, entry(host, host.HTTP(app))), testDependencies())
	return host, r, r.clone(host.HTTP(app))
}

func requireNoSecret(t *testing.T, text string) {
	t.Helper()
	require.NotContains(t, text, upstream.Password)
	require.NotContains(t, text, url.QueryEscape(upstream.Password))
	require.NotContains(t, text, base64.RawStdEncoding.EncodeToString([]byte(upstream.User+":"+upstream.Password)))
}

// try runs a program as the agent.
func (r *fixture) try(dir, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), hangTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, r.env, hangTimeout
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (r *fixture) git(dir string, args ...string) string {
	r.t.Helper()
	out, err := r.try(dir, "git", args...)
	require.NoError(r.t, err, "git %v: %s", args, out)
	requireNoSecret(r.t, out)
	return out
}

func (r *fixture) gitFails(dir string, args ...string) string {
	r.t.Helper()
	out, err := r.try(dir, "git", args...)
	require.Error(r.t, err, "git %v: %s", args, out)
	requireNoSecret(r.t, out)
	return out
}

func (r *fixture) clone(address string, options ...string) string {
	r.t.Helper()
	dir := r.t.TempDir()
	r.git(dir, append([]string{"clone", "-q", address, "."}, options...)...)
	return dir
}

// commit writes a file, commits it and returns the commit.
func (r *fixture) commit(dir, name, content string) string {
	r.t.Helper()
	require.NoError(r.t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	r.git(dir, "add", ".")
	r.git(dir, "commit", "-q", "-m", name)
	return r.git(dir, "rev-parse", "HEAD")
}

// rewritten returns a repository's URL on the relay itself, as a gate of release 1 has it.
func (r *fixture) rewritten(address string) string {
	r.t.Helper()
	routes := r.keeper.routes.rewrites()
	i := slices.IndexFunc(routes, func(route wire.Route) bool { return route.Prefix == giturl.Stem(address) })
	require.GreaterOrEqual(r.t, i, 0, address)
	return r.relay.URL() + routes[i].Path + ".git"
}

func (r *fixture) records(kind audit.Kind) []audit.Record {
	r.t.Helper()
	log, err := os.ReadFile(r.config.Audit)
	require.NoError(r.t, err)
	var records []audit.Record
	for line := range strings.Lines(string(log)) {
		var record audit.Record
		require.NoError(r.t, json.Unmarshal([]byte(line), &record))
		if record.Kind == kind {
			records = append(records, record)
		}
	}
	return records
}

func (r *fixture) last(kind audit.Kind) audit.Record {
	r.t.Helper()
	records := r.records(kind)
	require.NotEmpty(r.t, records)
	return records[len(records)-1]
}

// dial connects to the relay.
func (r *fixture) dial() net.Conn {
	r.t.Helper()
	conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", strings.TrimPrefix(r.relay.URL(), "http://"))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(hangTimeout)))
	return conn
}

// raw sends bytes to the relay and returns the response's status and body.
func (r *fixture) raw(request string) (int, string) {
	r.t.Helper()
	conn := r.dial()
	defer conn.Close()
	go func() { _, _ = io.WriteString(conn, request) }()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(r.t, err)
	return read(r.t, response)
}

// request sends one request straight to its URL, and follows no redirect.
func (r *fixture) request(method, address, body string, header map[string]string) (int, string) {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), method, address, strings.NewReader(body))
	require.NoError(r.t, err)
	for name, value := range header {
		request.Header.Set(name, value)
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(r.t, err)
	return read(r.t, response)
}

func read(t *testing.T, response *http.Response) (int, string) {
	t.Helper()
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	requireNoSecret(t, string(body))
	return response.StatusCode, string(body)
}
