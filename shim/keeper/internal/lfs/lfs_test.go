package lfs

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/keeper/internal/journal"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

const (
	token   = `the-"forge's"-token`
	content = "content"
	base    = "http://keeper.example/"
)

var objectJSON = fmt.Sprintf(`"oid":"%x","size":%d`, sha256.Sum256([]byte(content)), len(content))

// host is a server that notes each request as METHOD URI [AUTHORIZATION] BODY.
type host struct {
	*httptest.Server
	mu   sync.Mutex
	seen []string
}

func startHost(t *testing.T, address string, handler http.HandlerFunc) *host {
	t.Helper()
	listener, err := net.Listen("tcp", address+":0")
	require.NoError(t, err)
	h := &host{}
	noting := func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		h.mu.Lock()
		h.seen = append(h.seen, fmt.Sprintf("%s %s [%s] %s", r.Method, r.RequestURI, r.Header.Get("Authorization"), body))
		h.mu.Unlock()
		handler(w, r)
	}
	h.Server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(noting)}}
	h.Start()
	t.Cleanup(h.Close)
	return h
}

func (h *host) requests() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Join(h.seen, "\n")
}

type fixture struct {
	*Server
	t       *testing.T
	forge   *host
	notices strings.Builder
}

func start(t *testing.T, forge http.HandlerFunc) *fixture {
	t.Helper()
	t.Setenv("LFS_TEST_TOKEN", token)
	f, masked := &fixture{t: t, forge: startHost(t, "127.0.0.1", forge)}, new(secrets.Set)
	upstream, err := remote.New(
		policyfile.Repository{URL: f.forge.URL + "/app", Credential: policyfile.Credential{Env: "LFS_TEST_TOKEN", Scheme: "bearer"}},
		&outbound.Network{Proxy: func(*url.URL) (*url.URL, error) { return nil, nil }}, masked)
	require.NoError(t, err)
	log, err := journal.Open("", &f.notices, masked)
	require.NoError(t, err)
	f.Server = &Server{Policy: policy.Default(), Upstream: upstream, Journal: log}
	return f
}

func (f *fixture) do(method, address, body, ticket string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, address, strings.NewReader(body))
	r.Header.Set(ticketHeader, ticket)
	f.Serve(w, r, base, r.URL.Path[1:])
	assert.NotContains(f.t, w.Body.String(), "forge's")
	return w
}

func (f *fixture) askBatch(operation string) *httptest.ResponseRecorder {
	return f.do(http.MethodPost, base+"objects/batch", `{"operation":"`+operation+`","objects":[{`+objectJSON+`}]}`, "")
}

// put asks for an upload and makes it.
func (f *fixture) put() *httptest.ResponseRecorder {
	f.t.Helper()
	w := f.askBatch(upload)
	require.Equal(f.t, http.StatusOK, w.Code, w.Body.String())
	var response batchResponse
	require.NoError(f.t, json.Unmarshal(w.Body.Bytes(), &response))
	a := response.Objects[0].Actions[upload]
	return f.do(http.MethodPut, a.Href, content, a.Header[ticketHeader])
}

// offering answers a batch with an upload action, and passes other requests on.
func offering(action string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			fmt.Fprintf(w, `{"objects":[{%s,"actions":{"upload":%s}}]}`, objectJSON, action)
		} else {
			next(w, r)
		}
	}
}

func redirectTo(address *string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut || r.URL.Path != "/stored" {
			http.Redirect(w, r, *address, http.StatusTemporaryRedirect)
		}
	}
}

func TestAHostThatABatchIsRedirectedToNeitherGetsNorAimsTheCredential(t *testing.T) {
	var elsewhere string
	f := start(t, redirectTo(&elsewhere))
	other := startHost(t, "127.0.0.1", offering(`{"href":"`+f.forge.URL+`/stored"}`, nil))
	elsewhere = other.URL + "/batch"

	assert.Equal(t, http.StatusOK, f.put().Code)
	assert.Contains(t, other.requests(), `POST /batch [] {"operation":"upload"`)
	assert.Contains(t, f.forge.requests(), "PUT /stored [] content")
}

func TestARedirectedUploadIsCheckedAndCarriesNoCredential(t *testing.T) {
	storage := startHost(t, "127.0.0.1", func(http.ResponseWriter, *http.Request) {})
	f := start(t, offering(`{"href":"/object"}`, redirectTo(new(storage.URL+"/stored?signature=1"))))
	w := f.put()
	require.Equal(t, http.StatusTemporaryRedirect, w.Code)
	assert.Contains(t, f.forge.requests(), "PUT /object [Bearer "+token+"]")
	next := w.Header().Get("Location")
	require.True(t, strings.HasPrefix(next, base), next)

	assert.Equal(t, http.StatusUnprocessableEntity, f.do(http.MethodPut, next, "another", "").Code)
	assert.Equal(t, http.StatusOK, f.do(http.MethodPut, next, content, "").Code)
	assert.Equal(t, "PUT /stored?signature=1 [] content", storage.requests())
}

func TestNoRedirectLeadsToAPrivateAddressOrGoesOnForever(t *testing.T) {
	inside := startHost(t, "127.0.0.2", func(http.ResponseWriter, *http.Request) {})
	assert.Contains(t, start(t, redirectTo(&inside.URL)).askBatch(download).Body.String(), "egress-private")
	f := start(t, offering(`{"href":"/object"}`, redirectTo(&inside.URL)))
	assert.Contains(t, f.do(http.MethodPut, f.put().Header().Get("Location"), content, "").Body.String(), "egress-private")
	assert.Empty(t, inside.requests())

	assert.Contains(t, start(t, redirectTo(new("/again"))).askBatch(download).Body.String(), "redirects too often")
	_, err := target{url: &url.URL{Scheme: "https", Host: "lfs.example"}}.follow("http://lfs.example/")
	assert.ErrorContains(t, err, "not as secure")
}

func TestAFailureKeepsItsStatusMessageAndRetryAfter(t *testing.T) {
	const date = "Sun, 06 Nov 1994 08:49:37 GMT"
	for _, c := range []struct {
		status, wantStatus int
		after, wantAfter   string
	}{
		{429, 429, "120", "120"}, {503, 503, date, date}, {401, 403, token, ""}, {507, 507, "", ""},
	} {
		w := start(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Retry-After", c.after)
			writeJSON(w, c.status, map[string]string{"message": "not now, " + r.Header.Get("Authorization")})
		}).askBatch(download)
		assert.Equal(t, c.wantStatus, w.Code)
		assert.Equal(t, c.wantAfter, w.Header().Get("Retry-After"))
		assert.Contains(t, w.Body.String(), "not now, Bearer ****")
	}
}

func TestAMessageDoesNotShowATransfersOwnTokens(t *testing.T) {
	action := `{"href":"/object?signature=s3cret%2Fone","header":{"Authorization":"RemoteAuth s3cret-two"}}`
	f := start(t, offering(action, func(w http.ResponseWriter, r *http.Request) {
		writeJSON(w, http.StatusForbidden, map[string]string{"message": fmt.Sprintln("expired:",
			r.RequestURI, r.URL.Query().Get("signature"), r.Header.Get("Authorization"))})
	}))
	text := f.put().Body.String() + f.notices.String()
	assert.Contains(t, text, "expired: ****")
	assert.NotContains(t, text, "s3cret")
}

func TestAPolicyWithoutLanesAllowsNoUpload(t *testing.T) {
	f := start(t, offering("null", nil))
	f.Policy.Git.Lanes = nil
	assert.Equal(t, http.StatusForbidden, f.askBatch(upload).Code)
	assert.Empty(t, f.forge.requests())
	assert.Equal(t, http.StatusOK, f.askBatch(download).Code)
}

func TestLocksAreReadAndNeverChanged(t *testing.T) {
	f := start(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"theirs":[null,{"id":"1","path":"a.bin","owner":{"name":%q}}],"ours":[],"debug":%[1]q}`, token)
	})
	for _, path := range []string{"locks", "locks/1/unlock", "locks/verify/../1/unlock"} {
		assert.Equal(t, http.StatusForbidden, f.do(http.MethodPost, base+path, `{"path":"a.bin"}`, "").Code)
	}
	assert.Empty(t, f.forge.requests())

	f.do(http.MethodGet, base+"locks?path=a.bin&sudo=admin", "", "")
	w := f.do(http.MethodPost, base+"locks/verify", `{"ref":{"name":"refs/heads/a"},"force":true}`, "")
	assert.Equal(t, "GET /app.git/info/lfs/locks?path=a.bin [Bearer "+token+"] \n"+
		"POST /app.git/info/lfs/locks/verify [Bearer "+token+`] {"ref":{"name":"refs/heads/a"}}`, f.forge.requests())
	assert.JSONEq(t, `{"ours":[],"theirs":[null,{"id":"1","path":"a.bin","owner":{"name":"*******************"}}]}`, w.Body.String())
}

func TestAServerWithoutLocksIsNoFailure(t *testing.T) {
	f := start(t, http.NotFound)
	assert.Equal(t, http.StatusNotFound, f.do(http.MethodPost, base+"locks/verify", "{}", "").Code)
	assert.Empty(t, f.notices.String())
}

func FuzzAQuotedSignatureIsMasked(f *testing.F) {
	f.Add("a=1", "a/signature+with space")
	f.Add("%zz&&=", "========")
	f.Fuzz(func(t *testing.T, before, signature string) {
		request := &http.Request{URL: &url.URL{RawQuery: before + "&signature=" + url.QueryEscape(signature)}}
		masked := tokensOf(request).Mask(signature)
		if len(signature) >= minToken && strings.Trim(signature, "*") != "" {
			assert.NotEqual(t, signature, masked)
		}
	})
}
