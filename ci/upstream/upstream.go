// Package upstream is a git host for this project's tests and benchmarks: git http-backend behind a
// password over HTTP and HTTPS, an LFS server, and a real sshd, all on loopback. It is test support
// and no part of imgtool's API.
package upstream

import (
	"bufio"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"net/textproto"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// User and Password are the only account. Any user name works, as with a forge's tokens.
const (
	User     = "robot"
	Password = "upstream-s3cret/+pass" //nolint:gosec // guards a test's own server
)

// Host serves the bare repositories below Root.
type Host struct {
	Root string
	// Files for a policy's repository. The last two exist once SSH has been called.
	PasswordFile, CAFile, KeyFile, KnownHosts string

	plain, secure *httptest.Server
	intercept     atomic.Pointer[Interceptor]
	sshOnce       sync.Once
	sshAddress    string
}

// Interceptor is middleware for the host's HTTP handler.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Start serves until the test ends.
func Start(t testing.TB) *Host {
	t.Helper()
	testenv.Need(t, "git")
	files := t.TempDir()
	h := &Host{
		Root:         t.TempDir(),
		PasswordFile: filepath.Join(files, "token.txt"), CAFile: filepath.Join(files, "ca.pem"),
		KeyFile: filepath.Join(files, "id_ed25519"), KnownHosts: filepath.Join(files, "known_hosts"),
	}
	h.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(w, r) })
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*h.intercept.Load())(w, r, http.HandlerFunc(h.serve))
	})
	h.plain, h.secure = httptest.NewServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(h.plain.Close)
	t.Cleanup(h.secure.Close)
	require.NoError(t, os.WriteFile(h.PasswordFile, []byte(Password+"\n"), 0o600))
	require.NoError(t, os.WriteFile(h.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: h.secure.Certificate().Raw}), 0o600))
	return h
}

// Intercept passes every later HTTP request to f.
func (h *Host) Intercept(f Interceptor) { h.intercept.Store(&f) }

// HTTP returns a repository's http URL.
func (h *Host) HTTP(name string) string { return h.plain.URL + "/" + name + ".git" }

// HTTPS returns a repository's https URL.
func (h *Host) HTTPS(name string) string { return h.secure.URL + "/" + name + ".git" }

// Dir returns a repository's folder.
func (h *Host) Dir(name string) string { return filepath.Join(h.Root, name+".git") }

// Create makes a repository with two commits on main. The options go to git init.
func (h *Host) Create(t testing.TB, name string, options ...string) {
	t.Helper()
	Git(t, h.Root, append([]string{"init", "-q", "--bare", "--template=", "-b", "main", h.Dir(name)}, options...)...)
	const commit = "commit refs/heads/main\ncommitter Test <test@example.com> 0 +0000\ndata 5\nstart\nM 644 inline README\ndata 4\n"
	cmd := Command(t, h.Dir(name), "fast-import", "--quiet")
	cmd.Stdin = strings.NewReader(commit + "one\n" + commit + "two\n")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// Ref returns the object that a ref names, or "" if there is no such ref.
func (h *Host) Ref(t testing.TB, name, ref string) string {
	t.Helper()
	return Git(t, h.Dir(name), "for-each-ref", "--format=%(objectname)", ref)
}

// Env returns an environment in which git has an author and ignores the machine's configuration.
func Env() []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com",
	}
}

// Command returns a git command with Env.
func Command(t testing.TB, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "git", args...)
	cmd.Dir, cmd.Env = dir, Env()
	return cmd
}

// Git runs git with Env, requires success, and returns the trimmed output.
func Git(t testing.TB, dir string, args ...string) string {
	t.Helper()
	out, err := Command(t, dir, args...).CombinedOutput()
	require.NoError(t, err, "git %v: %s", args, out)
	return strings.TrimSpace(string(out))
}

func (h *Host) serve(w http.ResponseWriter, r *http.Request) {
	if _, password, _ := r.BasicAuth(); password != Password {
		w.Header().Set("WWW-Authenticate", `Basic realm="upstream"`)
		http.Error(w, "wrong password", http.StatusUnauthorized)
		return
	}
	if strings.Contains(r.URL.Path, "/info/lfs/") {
		h.serveLFS(w, r)
		return
	}
	if err := h.serveGit(w, r); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// serveGit runs git http-backend without net/http/cgi, which refuses a large push's chunked body.
func (h *Host) serveGit(w http.ResponseWriter, r *http.Request) error {
	_ = http.NewResponseController(w).EnableFullDuplex()
	cmd := exec.CommandContext(r.Context(), "git", "http-backend")
	cmd.Env = append(Env(), "GIT_PROJECT_ROOT="+h.Root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER="+User,
		"REQUEST_METHOD="+r.Method, "PATH_INFO="+r.URL.Path, "QUERY_STRING="+r.URL.RawQuery,
		"CONTENT_TYPE="+r.Header.Get("Content-Type"), "HTTP_CONTENT_ENCODING="+r.Header.Get("Content-Encoding"),
		"GIT_PROTOCOL="+r.Header.Get("Git-Protocol"), "HTTP_AUTHORIZATION="+r.Header.Get("Authorization"))
	cmd.Stdin = r.Body
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() { _ = cmd.Wait() }()
	defer pipe.Close()
	out := bufio.NewReader(pipe)
	header, err := textproto.NewReader(out).ReadMIMEHeader()
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", header.Get("Content-Type"))
	code, _, _ := strings.Cut(header.Get("Status"), " ")
	if status, err := strconv.Atoi(code); err == nil {
		w.WriteHeader(status)
	}
	_, _ = io.Copy(w, out)
	return nil
}
