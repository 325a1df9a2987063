package keeper

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/upstream"
)

func oidOf(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func TestLFSWorks(t *testing.T) {
	testenv.Need(t, "git-lfs")
	for _, scheme := range []string{"https", "ssh"} {
		host := upstream.Start(t)
		host.Create(t, app)
		address := host.HTTPS(app)
		if scheme == "ssh" {
			address = host.SSH(t, app)
		}
		r := start(t, testConfig(t, entry(host, address)), testDependencies())
		r.git("/", "lfs", "install", "--skip-repo")
		dir, content := r.clone(address), randomBytes(2<<20)
		r.git(dir, "lfs", "track", "*.bin")
		r.commit(dir, "a.bin", content)

		r.env = append(r.env, "GIT_TRACE=1", "GIT_CURL_VERBOSE=1", "LFS_DEBUG_HTTP=1")
		r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")
		got, err := os.ReadFile(filepath.Join(r.clone(strings.TrimSuffix(address, ".git"), "-b", "wip/a"), "a.bin"))
		require.NoError(t, err)
		require.Equal(t, oidOf(content), oidOf(string(got)))

		// This names the branch that is checked out, which is main.
		r.commit(dir, "b.bin", "by its ID")
		r.git(dir, "lfs", "push", "--object-id", "origin", oidOf("by its ID"))
		require.FileExists(t, host.LFSObject(oidOf("by its ID")))
		require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:main"), "[rule push-protected]")
	}
}

type lfsAction struct {
	Href   string
	Header map[string]string
}

// batch asks for one action on one object.
func (r *fixture) batch(host *upstream.Host, operation, content string) lfsAction {
	r.t.Helper()
	status, body := r.request(http.MethodPost, r.rewritten(host.HTTP(app))+"/info/lfs/objects/batch",
		fmt.Sprintf(`{"operation":%q,"objects":[{"oid":%q,"size":%d}]}`, operation, oidOf(content), len(content)), nil)
	require.Equal(r.t, http.StatusOK, status, body)
	require.NotContains(r.t, body, "signature")
	var answer struct {
		Objects []struct{ Actions map[string]lfsAction }
	}
	require.NoError(r.t, json.Unmarshal([]byte(body), &answer))
	return answer.Objects[0].Actions[operation]
}

func TestAnLFSUploadMustBeItsObject(t *testing.T) {
	host, r, _ := startHTTP(t)
	action := r.batch(host, "upload", "right")
	status, _ := r.request(http.MethodPut, action.Href, "wrong", action.Header)
	require.Equal(t, http.StatusUnprocessableEntity, status)
	require.NoFileExists(t, host.LFSObject(oidOf("right")))

	status, _ = r.request(http.MethodPut, action.Href, "right", map[string]string{"Deny-Gate-Ticket": "made-up"})
	require.Equal(t, http.StatusForbidden, status)
	status, _ = r.request(http.MethodPut, action.Href, "right", action.Header)
	require.Equal(t, http.StatusOK, status)
	require.FileExists(t, host.LFSObject(oidOf("right")))
}

func TestLFSStorageElsewhereGetsNoCredential(t *testing.T) {
	host, r, _ := startHTTP(t)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.WriteString(w, "content"+req.Header.Get("Authorization"))
	}))
	defer storage.Close()
	download := func(href string) (int, string) {
		host.Intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
			if _, password, _ := req.BasicAuth(); password != upstream.Password {
				w.WriteHeader(http.StatusUnauthorized)
			} else if req.Method == http.MethodGet {
				http.Redirect(w, req, storage.URL, http.StatusFound)
			} else {
				fmt.Fprintf(w, `{"objects":[{"oid":%q,"size":7,"actions":{"download":{"href":%q}}}]}`, oidOf("content"), href+"?signature=1")
			}
		})
		action := r.batch(host, "download", "content")
		return r.request(http.MethodGet, action.Href, "", action.Header)
	}
	for _, href := range []string{storage.URL, host.HTTP(app) + "/redirect"} {
		_, body := download(href)
		require.Equal(t, "content", body)
	}

	inside := httptest.NewUnstartedServer(storage.Config.Handler)
	require.NoError(t, inside.Listener.Close())
	inside.Listener = listen(t, "127.0.0.2:0")
	inside.Start()
	defer inside.Close()
	status, body := download(inside.URL)
	require.Equal(t, http.StatusBadGateway, status)
	require.Contains(t, body, "egress-private")
	require.NotContains(t, body, "signature")
}

// startLFS is startHTTP, with a commit that holds a.bin as an LFS object.
func startLFS(t *testing.T, content string) (*upstream.Host, *fixture, string) {
	t.Helper()
	testenv.Need(t, "git-lfs")
	host, r, dir := startHTTP(t)
	r.git(dir, "lfs", "install")
	r.git(dir, "lfs", "track", "*.bin")
	r.commit(dir, "a.bin", content)
	return host, r, dir
}

func TestGitLFSFollowsRedirectsAndRetries(t *testing.T) {
	content := randomBytes(2 << 20)
	host, r, dir := startLFS(t, content)
	var limited atomic.Bool
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		switch {
		case !strings.Contains(req.URL.Path, "/info/lfs/"), req.URL.Query().Has("moved"):
			next.ServeHTTP(w, req)
		case req.Method == http.MethodPut && !limited.Swap(true):
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			_, _ = io.Copy(io.Discard, req.Body)
			http.Redirect(w, req, req.URL.Path+"?moved", http.StatusTemporaryRedirect)
		}
	})
	r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")
	got, err := os.ReadFile(filepath.Join(r.clone(host.HTTP(app), "-b", "wip/a"), "a.bin"))
	require.NoError(t, err)
	require.Equal(t, oidOf(content), oidOf(string(got)))
}

func TestGitLFSShowsTheServersMessageAndHeedsItsLocks(t *testing.T) {
	host, r, dir := startLFS(t, "content")
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		switch {
		case strings.HasSuffix(req.URL.Path, "/locks/verify"):
			fmt.Fprint(w, `{"ours":[],"theirs":[{"id":"1","path":"a.bin","owner":{"name":"Jo"}}]}`)
		case strings.HasSuffix(req.URL.Path, "/batch"):
			w.WriteHeader(http.StatusInsufficientStorage)
			fmt.Fprintf(w, `{"message":"no quota left for %s"}`, upstream.Password)
		default:
			next.ServeHTTP(w, req)
		}
	})
	push := func(verify string) string {
		return r.gitFails(dir, "-c", "lfs."+r.rewritten(host.HTTP(app))+"/info/lfs.locksverify="+verify,
			"push", "origin", "HEAD:refs/heads/wip/a")
	}
	require.Contains(t, push("false"), "no quota left for ****")
	require.Contains(t, push("true"), "a.bin - Jo")
}
