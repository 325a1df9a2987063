package keeper

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// daemonLog stands in for the daemon, which spools a policy's record while it is down.
type daemonLog struct{ down atomic.Bool }

func (*daemonLog) Append(audit.Record) error { return nil }

func (l *daemonLog) Check() error {
	if l.down.Load() {
		return errors.New("the daemon is down")
	}
	return nil
}

// namedRun is the keeper of a named run, in which every name resolves to 127.0.0.1.
type namedRun struct {
	*fixture
	named.Changes
	log daemonLog
}

func startNamedRun(t *testing.T, config Config, answers named.Answers) *namedRun {
	t.Helper()
	r, deps := &namedRun{}, testDependencies()
	deps.lookup = resolveToLoopback
	config.Named = &named.Keeper{Log: &r.log, Answers: answers, Admitted: func() {}, Made: func(c named.Changes) { r.Changes = c }}
	r.fixture = start(t, config, deps)
	return r
}

func (r *namedRun) answer(answers named.Answers) {
	r.t.Helper()
	require.NoError(r.t, r.Answer(answers))
}

func (r *namedRun) edit(edit named.Edit) bool {
	r.t.Helper()
	accepted, err := r.Edit(edit)
	require.NoError(r.t, err)
	return accepted
}

func askRequest(target, timeout string) string {
	return "POST " + wire.AskPath + "?" + url.Values{"target": {target}, "why": {"tests"}, "timeout": {timeout}}.Encode() + " HTTP/1.0\r\n\r\n"
}

// requireEnds fails unless a stream ends by itself.
func requireEnds(t *testing.T, stream io.ReadCloser) {
	t.Helper()
	timeout := time.AfterFunc(10*time.Second, func() { _ = stream.Close() })
	_, _ = io.Copy(io.Discard, stream)
	require.True(t, timeout.Stop(), "it stayed open")
}

func TestAnAnswerOpensAndClosesATarget(t *testing.T) {
	port := startEchoSite(t, "127.0.0.1:0")
	name, address := "a.example.com:"+port, "127.0.0.1:"+port
	r := startNamedRun(t, testConfig(t), nil)
	require.Contains(t, r.tunnel("A.example.com:"+port), "deny-gate ask A.example.com:"+port)
	require.Equal(t, name, named.RequestedTarget(r.last(audit.Connect)))

	r.answer(named.Answers{name: true})
	require.Contains(t, r.tunnel(name), "egress-private")
	require.Equal(t, address, named.RequestedTarget(r.last(audit.Connect)))
	_, rules := r.request("GET", r.relay.URL()+wire.RulesPath, "", nil)
	require.Contains(t, rules, name)
	require.Contains(t, rules, "deny-gate ask")

	for _, withdrawn := range []named.Answers{{name: true}, {address: true}} {
		r.answer(named.Answers{name: true, address: true})
		tunnel := connectThrough(t, r.dial(), name)
		r.answer(withdrawn)
		requireEnds(t, tunnel)
	}

	tunnel := connectThrough(t, r.dial(), address)
	r.answer(named.Answers{address: true, "other.example.com:1": false})
	fmt.Fprint(tunnel, "GET / HTTP/1.0\r\n\r\n")
	answer, _ := io.ReadAll(tunnel)
	require.Contains(t, string(answer), "200 OK")
}

func TestADenialWinsOverThePolicy(t *testing.T) {
	port, config := startEchoSite(t, "127.0.0.1:0"), testConfig(t)
	config.Policy.Egress.Allow = []string{"*.example.com:" + port, "127.0.0.0/8:" + port}
	r := startNamedRun(t, config, named.Answers{"a.example.com:" + port: false})
	require.Contains(t, r.tunnel("A.example.com.:"+port), "egress-denied")
	require.Empty(t, named.RequestedTarget(r.last(audit.Connect)))
	require.Contains(t, r.tunnel("b.example.com:"+port), "inner")
	r.answer(named.Answers{"127.0.0.1:" + port: false})
	require.Contains(t, r.tunnel("b.example.com:"+port), "egress-denied")
	require.Contains(t, r.tunnel("[::ffff:127.0.0.1]:"+port), "egress-denied")
}

func TestAnApprovedForgeIsOnlyRead(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	host.Create(t, "acme/other")
	origin := strings.TrimSuffix(host.HTTP("x"), "/x.git")
	listed := entry(host, host.HTTP(app))
	listed.Forge, listed.API = "gitea", origin+"/api/v1"
	// This forge takes anybody's push, and tells of a credential.
	host.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.Contains(r.URL.Path, ".git/") {
			fmt.Fprint(w, "reached", r.Header.Get("Authorization"))
			return
		}
		r.SetBasicAuth(upstream.User, upstream.Password)
		next.ServeHTTP(w, r)
	})
	r := startNamedRun(t, testConfig(t, listed), named.Answers{strings.TrimPrefix(origin, "http://"): true})
	send := func(method, path, header string) string {
		_, body := r.raw(method + " " + origin + path + " HTTP/1.1\r\nHost: x\r\n" + header + "\r\n")
		return body
	}
	require.Equal(t, "reached", send("GET", "/release.tgz", ""))
	require.Equal(t, "reached", send("POST", "/files/git-upload-pack", "Authorization: token own\r\n"))
	for _, c := range [][3]string{
		{"GET", "/api/v1/user"}, {"POST", "/merge"}, {"PUT", "/a/git-upload-pack"}, {"POST", "/a/git-upload-pack?token=own"},
		{"GET", "/a", "Connection: Upgrade\r\nUpgrade: h2c\r\n"}, {"GET", "/a/info/refs?service=git-receive-pack"},
	} {
		require.Contains(t, send(c[0], c[1], c[2]), "deny-gate: ", c)
	}
	require.Empty(t, named.RequestedTarget(r.last(audit.Request)))

	dir := r.clone(host.HTTP("acme/other"))
	r.commit(dir, "file", "text")
	r.gitFails(dir, "push", "origin", "HEAD:main")
	require.Contains(t, r.gitFails(dir, "push", "-f", host.HTTP(app), "HEAD:main"), "push-protected")
}

func TestNoApprovalOpensATunnelToAForge(t *testing.T) {
	config := testConfig(t, policyfile.Repository{URL: "https://github.com/a/b"})
	r := startNamedRun(t, config, nil)
	for _, target := range []string{"github.com:22", "ssh.github.com:443", "api.github.com:443"} {
		require.ErrorIs(t, r.Answer(named.Answers{target: true}), named.ErrForge)
		require.Contains(t, r.tunnel(target), "only the policy can open")
		require.Empty(t, named.RequestedTarget(r.last(audit.Connect)))
		status, _ := r.raw(askRequest(target, "1h"))
		require.Equal(t, http.StatusForbidden, status)
	}
}

func TestAskWaitsForTheOwner(t *testing.T) {
	r := startNamedRun(t, testConfig(t), nil)
	var waiting []net.Conn
	for i := range maxAsks {
		waiting = append(waiting, r.dial())
		fmt.Fprint(waiting[i], askRequest(fmt.Sprint("A.example.com:", i+1), "1h"))
	}
	require.Eventually(t, func() bool { return len(r.records(audit.Ask)) == maxAsks }, hangTimeout, 10*time.Millisecond)
	asked := r.last(audit.Ask)
	require.True(t, asked.Inside && asked.Detail == "tests" && asked.Target == named.RequestedTarget(asked), asked)
	ask := func(target, timeout string) string { return fmt.Sprintln(r.raw(askRequest(target, timeout))) }
	require.Regexp(t, "^429", ask("b.example.com:1", "0s"))

	// One that gives up frees its place.
	require.NoError(t, waiting[2].Close())
	require.Eventually(t, func() bool { return strings.HasPrefix(ask("b.example.com:1", "1ms"), "403 no answer") }, hangTimeout, 10*time.Millisecond)

	r.answer(named.Answers{"a.example.com:1": true, "a.example.com:2": false})
	for i, want := range []string{"200 a.example.com:1 is allowed", "403 the owner has denied"} {
		response, err := http.ReadResponse(bufio.NewReader(waiting[i]), nil)
		require.NoError(t, err)
		require.Contains(t, fmt.Sprintln(read(t, response)), want)
		require.Contains(t, ask(fmt.Sprint("a.example.com:", i+1), "1h"), want)
	}
	for _, c := range [][2]string{{"*.example.com:1", "0s"}, {"127.0.0.86:80", "0s"}, {"a.example.com:1", "2h"}} {
		require.Regexp(t, "^400", ask(c[0], c[1]))
	}
}

func TestNobodyAnswersInAnUnnamedRun(t *testing.T) {
	r := startEgress(t, &fakeResolver{}, "a.example.com:1")
	require.Regexp(t, "^200", fmt.Sprintln(r.raw(askRequest("a.example.com:1", "1h"))))
	require.Regexp(t, "^403 .*nobody can answer", fmt.Sprintln(r.raw(askRequest("b.example.com:1", "1s"))))
	require.NotContains(t, r.tunnel("b.example.com:1"), "deny-gate ask")
}

func TestAServiceComesAndGoes(t *testing.T) {
	a := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
		tellKey(w, r)
		if w.(http.Flusher).Flush(); r.URL.Path == "/v1/stream" {
			<-r.Context().Done()
		}
	}, nil)
	services := a.config.Policy.Services
	r := startNamedRun(t, testConfig(t), nil)
	require.True(t, r.edit(named.Edit{Digest: "sha256:1", Services: services}))
	require.Equal(t, "sha256:1", r.last(audit.Policy).Policy)
	env := r.relay.Environ(nil)
	require.Contains(t, env, "MODEL_KEY=held-by-the-deny-gate-keeper")
	require.ElementsMatch(t, env, r.relay.Environ(env))
	out, err := r.try("/", "curl", "-sS", a.origin+"/v1/")
	require.NoError(t, err, out)
	require.Equal(t, "key=true", out)

	a.fixture = r.fixture
	proxy, _ := url.Parse(r.relay.URL())
	a.client.Transport = &http.Transport{Proxy: http.ProxyURL(proxy), TLSClientConfig: a.trust(), ForceAttemptHTTP2: true}
	stream := a.get("/v1/stream")

	unreadable := policyfile.Service{URL: "https://b.example.com/", Credential: policyfile.Credential{File: t.TempDir() + "/none"}}
	require.False(t, r.edit(named.Edit{Services: []policyfile.Service{unreadable}}))
	require.Equal(t, audit.Failed, r.last(audit.Policy).Outcome)
	// A client that trusts only the earlier authorities keeps its host.
	unreadable.Credential = services[0].Credential
	require.True(t, r.edit(named.Edit{Services: append(services, unreadable)}))
	a.client.Transport = a.client.Transport.(*http.Transport).Clone()
	require.Equal(t, "200 key=true\n", fmt.Sprintln(read(t, a.get("/v1/"))))

	// Taking away needs no daemon.
	r.log.down.Store(true)
	require.True(t, r.edit(named.Edit{}))
	requireEnds(t, stream.Body)
	r.log.down.Store(false)
	require.True(t, r.edit(named.Edit{Services: services}))
	require.Equal(t, http.StatusOK, a.get("/v1/").StatusCode)
	require.True(t, r.edit(named.Edit{}))
	require.Equal(t, http.StatusForbidden, a.get("/v1/").StatusCode, "on the connection that is open")
}

func TestALooseningWaitsForTheLog(t *testing.T) {
	target := "127.0.0.1:" + startEchoSite(t, "127.0.0.1:0")
	r := startNamedRun(t, testConfig(t), nil)
	r.log.down.Store(true)
	_, err := r.Edit(named.Edit{Allow: []string{target}})
	require.Error(t, err)
	require.Contains(t, r.tunnel(target), "403")
	require.Empty(t, r.records(audit.Policy))
	r.log.down.Store(false)
	require.True(t, r.edit(named.Edit{Allow: []string{target}}))
	require.Contains(t, r.tunnel(target), "inner")
}

func TestAnEarlierGateGetsNoNewAuthority(t *testing.T) {
	r, key := startNamedRun(t, testConfig(t), nil), t.TempDir()+"/key"
	require.NoError(t, os.WriteFile(key, []byte("made-up-key"), 0o600))
	require.False(t, r.keeper.hello(features.Release2).Changes)
	require.True(t, r.edit(named.Edit{Allow: []string{"a.example.com:1"}}))
	require.False(t, r.edit(named.Edit{Services: []policyfile.Service{{URL: "https://b.example.com/", Credential: policyfile.Credential{File: key}}}}))
	require.Contains(t, r.last(audit.Policy).Detail, features.Remedy)
}
