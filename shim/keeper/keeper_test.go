package keeper

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// dialKeeper connects straight to the keeper, bypassing the relay.
func (r *fixture) dialKeeper() net.Conn {
	r.t.Helper()
	conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", r.link.Address)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(hangTimeout)))
	return conn
}

func TestEveryConnectionNeedsTheTokenAndTheVersion(t *testing.T) {
	port := startEchoSite(t, "127.0.0.1:0")
	r := startEgress(t, &fakeResolver{}, "127.0.0.1:"+port)
	for _, token := range []string{"", testToken[1:], testToken + "x"} {
		wrongToken := link.Keeper{Address: r.link.Address, Token: token}
		_, err := wrongToken.Hello(t.Context())
		require.ErrorIs(t, err, link.ErrToken)
		require.ErrorIs(t, wrongToken.Report(t.Context(), []byte(`{"kind":"git-deny"}`)), link.ErrToken)
	}
	for want, greeting := range map[string]*wire.Greeting{
		"refuses the token":  {Version: wire.Version, Purpose: wire.Relay},
		"of another version": {Version: wire.Version + 1, Token: testToken, Purpose: wire.Relay},
		"entrypoint's relay": nil,
	} {
		conn := r.dialKeeper()
		if greeting != nil {
			require.NoError(t, wire.Write(conn, greeting))
		}
		fmt.Fprint(conn, "GET http://127.0.0.1:"+port+"/ HTTP/1.0\r\n\r\n")
		answer, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Contains(t, string(answer), want)
	}
	require.Empty(t, r.records(audit.Connect))
	require.Empty(t, r.records(audit.Denial))
}

func TestTheTwoEndsAgreeOnWhatBothCanDo(t *testing.T) {
	r := startEgress(t, &fakeResolver{})
	hello := func(offered features.Set) (reply wire.Reply) {
		conn := r.dialKeeper()
		greeting := wire.Greeting{Version: 1, Token: testToken, Purpose: wire.Hello, Features: offered}
		require.NoError(t, wire.Write(conn, greeting))
		require.NoError(t, wire.Read(conn, wire.MaxFrame, &reply))
		return reply
	}
	require.Equal(t, features.Release1, hello(nil).Features)
	require.Equal(t, features.Current, hello(append(features.Set{"of a later release"}, features.Current...)).Features)

	refusal := hello(features.Release1[1:])
	require.Equal(t, wire.BadGate, refusal.Error)
	require.Contains(t, refusal.Detail, "can't enforce the policy's egress.allow; upgrade the gate with imgtool harden")
	require.Equal(t, audit.Refused, r.last(audit.Launch).Outcome)
}

func TestLaunchesAndDenialsAreRecorded(t *testing.T) {
	_, r, _ := startHTTP(t)
	require.True(t, r.last(audit.Launch).Inside)
	require.NoError(t, r.keeper.RecordLaunch(Launch{Image: "out/sandbox", Digest: "sha256:1", Command: []string{"sh", "-c", "a prompt"}}))
	_, err := r.link.Hello(t.Context())
	require.NoError(t, err)
	require.Equal(t, "launch allowed out/sandbox sha256:1 sh", r.last(audit.Launch).Describe())

	require.NoError(t, r.link.Report(t.Context(), fmt.Appendf(nil,
		`{"kind":"git-deny","argv":["git","https://me:pw@example.com/x",%q,%q],"cwd":"/w","rule":"push-lane","reported_from_inside":false}`, upstream.Password, testToken)))
	require.Regexp(t, `^denial refused \(reported from inside\) git https://REDACTED@example.com/x \*+ \*+ in /w \[push-lane\]$`, r.last(audit.Denial).Describe())
	require.ErrorIs(t, r.link.Report(t.Context(), []byte(`{"kind":"push"}`)), link.ErrRefused)
}

func TestABadLogStopsLaunchesAndPushes(t *testing.T) {
	host, r, dir := startHTTP(t)
	for want, corrupt := range map[string]func() error{
		"record 1 was altered": func() error {
			now, _ := os.ReadFile(r.config.Audit)
			return os.WriteFile(r.config.Audit, bytes.Replace(now, []byte("allowed"), []byte("refused"), 1), 0o600)
		},
		"cut off":      func() error { return os.Truncate(r.config.Audit, 0) },
		"no such file": func() error { return os.Remove(r.config.Audit) },
	} {
		r = start(t, testConfig(t, entry(host, host.HTTP(app))), testDependencies())
		require.NoError(t, corrupt())
		require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:refs/cdx/a"), want)
		require.ErrorContains(t, r.keeper.RecordLaunch(Launch{}), want)
		_, err := r.link.Hello(t.Context())
		require.ErrorIs(t, err, link.ErrRefused)
		require.Empty(t, host.Ref(t, app, "refs/cdx/a"))
	}
}

func TestMalformedRequestsLeaveTheKeeperServing(t *testing.T) {
	host, r, dir := startHTTP(t)
	path := strings.TrimPrefix(r.rewritten(host.HTTP(app)), r.relay.URL())
	post := func(what, header, body string) string {
		return fmt.Sprintf("POST %s/%s HTTP/1.1\r\nHost: x\r\n%sContent-Length: %d\r\n\r\n%s", path, what, header, len(body), body)
	}
	for request, want := range map[string]int{
		"\x16\x03\x01 not HTTP\r\n\r\n":                                                           400,
		"GET / HTTP/1.1\r\nHost: x\r\nX: " + strings.Repeat("a", 70<<10) + "\r\n\r\n":             431,
		"GET /git/99/x/info/refs HTTP/1.1\r\nHost: x\r\n\r\n":                                     404,
		"GET ftp://example.com:21/ HTTP/1.1\r\nHost: x\r\n\r\n":                                   400,
		connect("example.com"):                                                                    400,
		connect("example.com:65536"):                                                              400,
		post("git-receive-pack", "", "zzzz"):                                                      400,
		post("git-receive-pack", "", "ffff"):                                                      400,
		post("git-receive-pack", "", "0001"):                                                      400,
		post("git-receive-pack", "", ""):                                                          400,
		post("git-upload-pack", "Content-Encoding: gzip\r\n", "plain"):                            400,
		post("info/lfs/objects/batch", "", "["):                                                   400,
		post("info/lfs/objects/batch", "", `{"operation":"download","objects":[{"oid":"../x"}]}`): 400,
		post("info/lfs/locks/verify", "", "{}"):                                                   501,
	} {
		status, _ := r.raw(request)
		require.Equal(t, want, status, "%.80q", request)
	}
	for _, frame := range []string{"keeperffffffff", "keeper00000001x"} {
		conn := r.dialKeeper()
		fmt.Fprint(conn, frame)
		requireClosed(t, conn)
	}
	r.git(dir, "push", "origin", "HEAD:refs/cdx/a")
}

// requireClosed waits for the other side to close.
func requireClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := io.Copy(io.Discard, conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestStalledClientsAreDropped(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	silent := listen(t, "127.0.0.1:0").Addr().String()
	config, deps := testConfig(t, entry(host, host.HTTP(app))), testDependencies()
	config.Policy.Egress.Allow = []string{silent}
	deps.headerTimeout, deps.stallTimeout, deps.idleTimeout = 300*time.Millisecond, 300*time.Millisecond, 300*time.Millisecond
	r := start(t, config, deps)
	post := "POST " + host.HTTP(app) + "/git-receive-pack HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n"
	for _, request := range []string{
		"GET / HT", post, connect(silent),
		post + pkt.Line(zero+" "+strings.Repeat("1", 40)+" refs/cdx/a") + pkt.Flush + "PACK",
	} {
		conn := r.dial()
		fmt.Fprint(conn, request)
		requireClosed(t, conn)
	}

	deps.greetingTimeout = time.Millisecond
	k, err := newKeeper(testConfig(t), deps)
	require.NoError(t, err)
	defer k.Close()
	listener := listen(t, "127.0.0.1:0")
	go func() { _ = k.Serve(listener) }()
	r.link.Address = listener.Addr().String()
	requireClosed(t, r.dialKeeper())
}

func TestTheConnectionLimitHoldsAndUnauthenticatedClientsGiveWay(t *testing.T) {
	silent := listen(t, "127.0.0.1:0").Addr().String()
	config, deps := testConfig(t), testDependencies()
	config.Policy.Egress.Allow, deps.maxConnections = []string{silent}, 4
	r := start(t, config, deps)
	oldest := r.dialKeeper()
	for range 2 * deps.maxConnections {
		r.dialKeeper()
	}
	requireClosed(t, oldest)
	for range deps.maxConnections {
		conn := r.dial()
		fmt.Fprint(conn, connect(silent))
		line := make([]byte, len("HTTP/1.1 200"))
		_, err := io.ReadFull(conn, line)
		require.NoError(t, err)
		require.Equal(t, "HTTP/1.1 200", string(line))
	}
	status, body := r.raw(connect(silent))
	require.Equal(t, http.StatusServiceUnavailable, status)
	require.Contains(t, body, "4 connections at a time")
	_, err := r.link.Hello(t.Context())
	require.NoError(t, err)
}

func TestAHundredFetchesOverSSH(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	address := host.SSH(t, app)
	r := start(t, testConfig(t, entry(host, address)), testDependencies())
	refs, tip := r.rewritten(address)+"/info/refs?service=git-upload-pack", host.Ref(t, app, mainRef)
	var clients errgroup.Group
	for range 100 {
		clients.Go(func() error {
			if out, err := r.try("/", "curl", "-sS", refs); err != nil || !strings.Contains(out, tip) {
				return fmt.Errorf("no refs in %q", out)
			}
			return nil
		})
	}
	require.NoError(t, clients.Wait())
	require.Len(t, r.records(audit.Fetch), 100)
}

func TestCredentialsAsUsersSaveThem(t *testing.T) {
	host, r, dir := startHTTP(t)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(upstream.Password + "\r\n")
	require.NoError(t, err)
	for _, text := range []string{upstream.Password, "\ufeff" + upstream.Password + " \r\n", wide} {
		require.NoError(t, os.WriteFile(host.PasswordFile, []byte(text), 0o600))
		r.git(dir, "fetch")
	}
	require.NoError(t, os.WriteFile(host.PasswordFile, []byte("revoked"), 0o600))
	require.Contains(t, r.gitFails(dir, "fetch"), "refuses the keeper's credential")
}

func TestGitNeverSeesTheKeepersEnvironment(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	spy := t.TempDir()
	realGit, err := exec.LookPath("git")
	require.NoError(t, err)
	// Of all the gits that run here, only the keeper's is given a GIT_DIR with this name.
	writeHook(t, spy, "git", `case $GIT_DIR in *mirror*) { echo "$@"; env; } >> `+spy+"/seen; esac; exec "+realGit+` "$@"`)
	t.Setenv("KEEPER_TEST_PASSWORD", "\ufeff"+upstream.Password+"\r") // as $(cat FILE) leaves it
	t.Setenv("PATH", spy+"/hooks:"+os.Getenv("PATH"))
	repository := policyfile.Repository{URL: host.HTTP(app), Credential: policyfile.Credential{Env: "KEEPER_TEST_PASSWORD", Username: upstream.User}}
	r := start(t, testConfig(t, repository), testDependencies())
	r.git(r.clone(repository.URL), "push", "origin", "HEAD:refs/cdx/a")
	seen, err := os.ReadFile(spy + "/seen")
	require.NoError(t, err)
	require.Contains(t, string(seen), "pack-objects")
	requireNoSecret(t, string(seen))
}

func TestABadSetUpIsOneClearError(t *testing.T) {
	dir := t.TempDir()
	file := func(name, text string) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	t.Setenv("SSH_AUTH_SOCK", "")
	const web, ssh = "https://git.example.com/a.git", "git@git.example.com:a.git"
	type source = policyfile.Credential
	for want, repositories := range map[string][]policyfile.Repository{
		"no such file":         {{URL: web, Credential: source{File: filepath.Join(dir, "none")}}},
		"on one line":          {{URL: web, Credential: source{File: file("two", "user\npassword\n")}}},
		"is empty":             {{URL: web, Credential: source{File: file("empty", "\n")}}},
		"byte-order mark":      {{URL: ssh, KnownHosts: file("hosts", "\ufeff# hosts\n")}},
		"KEEPER_UNSET is not":  {{URL: web, Credential: source{Env: "KEEPER_UNSET"}}},
		"is not a private key": {{URL: ssh, Credential: source{SSHKey: file("key.pub", "ssh-ed25519 AAAA")}}},
		"needs credential":     {{URL: ssh}},
		"no PEM certificate":   {{URL: web, CAFile: file("ca", "text")}},
		"listed twice":         {{URL: web}, {URL: strings.TrimSuffix(web, ".git")}},
	} {
		_, err := newKeeper(testConfig(t, repositories...), testDependencies())
		require.ErrorContains(t, err, want)
	}
	config := testConfig(t)
	config.Token = "short"
	_, err := New(config)
	require.ErrorContains(t, err, "16 to 512 bytes")
}
