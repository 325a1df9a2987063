package keeper

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/policyfile"
)

const zero = "0000000000000000000000000000000000000000"

// rawPush sends commands with a pack of these revisions, as no git would, and returns the answer.
func (r *fixture) rawPush(host *upstream.Host, dir, revisions string, commands ...string) string {
	r.t.Helper()
	packer := upstream.Command(r.t, dir, "pack-objects", "--stdout", "--revs", "-q")
	packer.Stdin = strings.NewReader(revisions)
	pack, err := packer.Output()
	require.NoError(r.t, err)
	if !strings.Contains(commands[0], "\x00") {
		commands[0] += "\x00report-status"
	}
	var body strings.Builder
	for _, command := range commands {
		body.WriteString(pkt.Line(command))
	}
	_, answer := r.request(http.MethodPost, r.rewritten(host.HTTP(app))+"/git-receive-pack", body.String()+pkt.Flush+string(pack), nil)
	return answer
}

func TestOnlyReachableObjectsGoUpstream(t *testing.T) {
	host, r, dir := startHTTP(t)
	approved := r.commit(dir, "a", "a")
	hidden := r.commit(dir, "b", "b")
	require.Contains(t, r.rawPush(host, dir, hidden+"\n", zero+" "+approved+" refs/cdx/a"), "ok refs/cdx/a")
	require.Equal(t, approved, host.Ref(t, app, "refs/cdx/a"))
	for _, object := range []string{hidden, r.git(dir, "rev-parse", "HEAD:b")} {
		require.Error(t, upstream.Command(t, host.Dir(app), "cat-file", "-e", object).Run())
	}
}

func TestCraftedPushesChangeNothing(t *testing.T) {
	host, r, dir := startHTTP(t)
	first, second := r.git(dir, "rev-parse", "HEAD~1"), r.git(dir, "rev-parse", "HEAD")
	r.git(dir, "push", "origin", "HEAD:refs/cdx/a")
	parent := r.commit(dir, "a", "a")
	tip := r.commit(dir, "b", "b")
	before := upstream.Git(t, host.Dir(app), "show-ref")
	var forwarded atomic.Int32
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if strings.HasSuffix(req.URL.Path, "/git-receive-pack") {
			forwarded.Add(1)
		}
		next.ServeHTTP(w, req)
	})
	create := zero + " " + tip + " "
	for want, commands := range map[string][]string{
		"push-protected":       {create + "refs/cdx/PACK", second + " " + tip + " " + mainRef},
		"push-lane":            {create + "HEAD"},
		"/main\" is not a ref": {create + "refs/heads/wip/../main"},
		"x\" is not a ref":     {create + "refs/cdx/b:refs/heads/x"},
		"named twice":          {create + "refs/cdx/b", create + "refs/cdx/b"},
		"refs/cdx/a has moved": {zero + " " + first + " refs/cdx/a"},
		"fetch first":          {first + " " + first + " refs/cdx/a"},
		"push options":         {create + "refs/cdx/b\x00report-status push-options"},
		"no signed push":       {"push-cert\x00report-status", "certificate version 0.1"},
		"is not OLD NEW REF":   {zero + " --all refs/cdx/b"},
		"rule push-protected":  {second + " " + tip + " " + mainRef + "\x00"},
	} {
		require.Contains(t, r.rawPush(host, dir, tip+"\n", commands...), want)
		require.NotEqual(t, audit.Accepted, r.last(audit.Push).Outcome)
	}
	require.Zero(t, forwarded.Load())
	// Only upstream knows which objects it has.
	require.Contains(t, r.rawPush(host, dir, tip+"\n", zero+" "+strings.Repeat("1", 40)+" refs/cdx/b"), "missing necessary")
	require.Contains(t, r.rawPush(host, dir, tip+"\n^"+parent+"\n", create+"refs/cdx/b"), "missing necessary")
	require.Equal(t, before, upstream.Git(t, host.Dir(app), "show-ref"))
}

func TestPushOptionsAreNotOffered(t *testing.T) {
	host, r, dir := startHTTP(t)
	upstream.Git(t, host.Dir(app), "config", "receive.advertisePushOptions", "true")
	require.Contains(t, r.gitFails(dir, "push", "-o", "merge", "origin", "HEAD:refs/cdx/a"), "does not support push options")
}

func TestLimitsOfARequest(t *testing.T) {
	host, r, dir := startHTTP(t)
	args := []string{"push", "origin"}
	for i := range 1001 {
		args = append(args, fmt.Sprint("HEAD:refs/cdx/", i))
	}
	require.Contains(t, r.gitFails(dir, args...), "limited to 1000 refs")

	base := r.rewritten(host.HTTP(app))
	_, answer := r.request(http.MethodPost, base+"/git-receive-pack",
		pkt.Line(zero+" "+host.Ref(t, app, mainRef)+" refs/cdx/a\x00report-status")+pkt.Flush+"PACK"+randomBytes(1<<20), nil)
	require.Contains(t, answer, "ng refs/cdx/a deny-gate: receiving the pack")

	var bomb bytes.Buffer
	packer := gzip.NewWriter(&bomb)
	fmt.Fprint(packer, pkt.Line("command=ls-refs")+pkt.Delim+strings.Repeat(pkt.Line("ref-prefix "+strings.Repeat("a", 1000)), 17000))
	require.NoError(t, packer.Close())
	host.Intercept(func(_ http.ResponseWriter, req *http.Request, _ http.Handler) {
		_, _ = new(bytes.Buffer).ReadFrom(req.Body)
	})
	status, answer := r.request(http.MethodPost, base+"/git-upload-pack", bomb.String(), map[string]string{"Content-Encoding": "gzip"})
	require.Equal(t, http.StatusRequestEntityTooLarge, status)
	require.Contains(t, answer, "16 MiB")
}

func TestNothingElseIsReachableWithTheCredential(t *testing.T) {
	host, r, _ := startHTTP(t)
	host.Create(t, "acme/app-private")
	var asked atomic.Int32
	host.Intercept(func(http.ResponseWriter, *http.Request, http.Handler) { asked.Add(1) })

	require.Contains(t, r.gitFails("/", "ls-remote", host.HTTP("acme/app-private")), "acme/app-private.git is not among the policy's repositories")
	const refs = "/info/refs?service=git-upload-pack"
	for _, base := range []string{strings.TrimPrefix(r.rewritten(host.HTTP(app)), r.relay.URL()), host.HTTP(app)} {
		for _, rest := range []string{
			"/../app-private.git" + refs, "/%2e%2e/app-private.git" + refs, "%2f..%2fapp-private.git" + refs, "/../../api/v1/user",
			"/info/refs/../../../app-private.git" + refs, "/info/lfs/../../../../api", "/info/lfs/objects/batch/../../../x",
			"/HEAD", "/config", "/objects/info/packs", "/info/refs", "/info/refs?service=git-upload-archive", "/git-upload-archive", "",
		} {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				status, _ := r.raw(method + " " + base + rest + " HTTP/1.1\r\nHost: x\r\n\r\n")
				require.GreaterOrEqual(t, status, 400, base+rest)
			}
		}
	}
	require.Zero(t, asked.Load())
}

func TestAnUnlistedRepositoryOnAnAllowedHostGetsNoCredential(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, "acme/app-docs")
	config := testConfig(t, entry(host, host.HTTP(app)))
	config.Policy.Egress.Allow = []string{strings.Split(host.HTTP(app), "/")[2]}
	r := start(t, config, testDependencies())
	require.Contains(t, r.gitFails("/", "ls-remote", host.HTTP("acme/app-docs")), "could not read Username")

	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		req.SetBasicAuth("public", upstream.Password)
		next.ServeHTTP(w, req)
	})
	require.Contains(t, r.git("/", "ls-remote", host.HTTP("acme/app-docs")), mainRef)
}

func TestTheClientsHeadersAreNotForwarded(t *testing.T) {
	host, r, _ := startHTTP(t)
	seen := make(chan *http.Request, 1)
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		seen <- req
		next.ServeHTTP(w, req)
	})
	status, _ := r.raw("GET " + host.HTTP(app) + "/info/refs?service=git-upload-pack&sudo=admin HTTP/1.1\r\nHost: x\r\nSudo: admin\r\n\r\n")
	require.Equal(t, http.StatusOK, status)
	request := <-seen
	require.Equal(t, "service=git-upload-pack", request.URL.RawQuery)
	require.Empty(t, request.Header.Get("Sudo"))
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	host, r, _ := startHTTP(t)
	var followed atomic.Int32
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { followed.Add(1) }))
	defer elsewhere.Close()
	for _, to := range []string{elsewhere.URL, host.HTTP("other")} {
		host.Intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
			if strings.HasPrefix(req.URL.Path, "/other") {
				followed.Add(1)
			}
			http.Redirect(w, req, to+"/info/refs?"+req.URL.RawQuery, http.StatusFound)
		})
		require.Contains(t, r.gitFails("/", "ls-remote", host.HTTP(app)), "follows no redirect")
	}
	require.Zero(t, followed.Load())
}

func TestTheRedirectToDotGitIsFollowed(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if strings.Contains(req.URL.Path, ".git/") {
			next.ServeHTTP(w, req)
		} else {
			http.Redirect(w, req, host.HTTP(app)+"/info/refs?"+req.URL.RawQuery, http.StatusMovedPermanently)
		}
	})
	r := start(t, testConfig(t, entry(host, strings.TrimSuffix(host.HTTP(app), ".git"))), testDependencies())
	require.Contains(t, r.git("/", "ls-remote", host.HTTP(app)), mainRef)
}

func TestUpstreamsErrorsDoNotEchoTheCredential(t *testing.T) {
	host, r, dir := startHTTP(t)
	for want, status := range map[string]int{"refuses the keeper's credential": 401, "500 Internal": 500, "no entry for Basic ***": 200} {
		host.Intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
			w.Header().Set("Content-Type", "application/x-"+req.URL.Query().Get("service")+"-advertisement")
			w.WriteHeader(status)
			fmt.Fprint(w, pkt.Line("ERR no entry for "+req.Header.Get("Authorization")+" "+upstream.Password))
		})
		require.Contains(t, r.gitFails(dir, "fetch"), want)
		require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:refs/cdx/a"), want)
	}
}

func TestUpstreamsHostKeyAndCertificateAreChecked(t *testing.T) {
	host, other := upstream.Start(t), upstream.Start(t)
	host.Create(t, app)
	address := host.SSH(t, app)
	other.SSH(t, app)
	mine, err := os.ReadFile(host.KnownHosts)
	require.NoError(t, err)
	theirs, err := os.ReadFile(other.KnownHosts)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(host.KnownHosts, []byte(strings.Fields(string(mine))[0]+" "+strings.SplitN(string(theirs), " ", 2)[1]), 0o600))

	changed, unknown, untrusted := entry(host, address), entry(host, address), entry(host, host.HTTPS(app))
	unknown.KnownHosts, untrusted.CAFile = other.KnownHosts, ""
	for want, repository := range map[string]policyfile.Repository{"differs from the known": changed, "is not known": unknown, "as ca_file": untrusted} {
		r := start(t, testConfig(t, repository), testDependencies())
		require.Contains(t, r.gitFails("/", "ls-remote", repository.URL), want)
	}
}
