package credential

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// gitHub is a mock of GitHub's two endpoints for App 7, which is installed as 42 on acme/app. A
// token holds its number and the request's body.
type gitHub struct {
	key     *rsa.PrivateKey
	keyFile string
	issued  atomic.Int32
}

func newGitHub(t *testing.T) *gitHub {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	g := &gitHub{key: key, keyFile: filepath.Join(t.TempDir(), "app.pem")}
	text := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	require.NoError(t, os.WriteFile(g.keyFile, text, 0o600))
	return g
}

func (g *gitHub) verifies(authorization string) bool {
	jwt, isBearer := strings.CutPrefix(authorization, "Bearer ")
	parts := strings.Split(jwt, ".")
	if !isBearer || len(parts) != 3 {
		return false
	}
	decode := func(part int) []byte {
		data, _ := base64.RawURLEncoding.DecodeString(parts[part])
		return data
	}
	var header struct{ Alg string }
	var claims struct {
		Iss      string
		Iat, Exp int64
	}
	sum, now := sha256.Sum256([]byte(parts[0]+"."+parts[1])), time.Now().Unix()
	return json.Unmarshal(decode(0), &header) == nil && header.Alg == "RS256" &&
		json.Unmarshal(decode(1), &claims) == nil && claims.Iss == "7" &&
		claims.Iat <= now && now < claims.Exp && claims.Exp <= now+600 &&
		rsa.VerifyPKCS1v15(&g.key.PublicKey, crypto.SHA256, sum[:], decode(2)) == nil
}

func (g *gitHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch route := r.Method + " " + r.URL.Path; {
	case !g.verifies(r.Header.Get("Authorization")):
		http.Error(w, r.Header.Get("Authorization"), http.StatusUnauthorized)
	case route == "GET /api/v3/repos/acme/app/installation":
		fmt.Fprint(w, `{"id":42}`)
	case route == "POST /api/v3/app/installations/42/access_tokens":
		scope, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"token":%q,"expires_at":%q}`, fmt.Sprintf("ghs_%d%s", g.issued.Add(1), scope),
			time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	default:
		http.NotFound(w, r)
	}
}

// RoundTrip serves a request with no socket, and so on synctest's clock.
func (g *gitHub) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	g.ServeHTTP(w, r)
	return w.Result(), nil
}

func TestAGitHubAppsToken(t *testing.T) {
	g, masked := newGitHub(t), new(secrets.Set)
	server := httptest.NewTLSServer(g)
	defer server.Close()
	source := func(app policyfile.GitHubApp, name string) (*Source, error) {
		return New(policyfile.Credential{GitHubApp: &app}, server.URL+"/"+name+".git", server.Client().Transport, masked)
	}
	app := policyfile.GitHubApp{ID: "7", Key: g.keyFile}
	s, err := source(app, "acme/app")
	require.NoError(t, err)
	assert.Zero(t, g.issued.Load())
	token := secretOf(t, s)
	assert.Equal(t, `ghs_1{"repositories":["app"]}`, token)
	assert.Empty(t, strings.Trim(masked.Mask(token), "*"))

	for _, c := range []struct {
		app        policyfile.GitHubApp
		name, want string
	}{
		{app, "acme/other", "answers 404"},
		{app, "acme/group/app", "ends in OWNER/NAME"},
		{policyfile.GitHubApp{ID: "8", Key: g.keyFile}, "acme/app", "answers 401; check the App's id and key"},
		{policyfile.GitHubApp{ID: "7", Key: newGitHub(t).keyFile}, "acme/app", "answers 401"},
		{policyfile.GitHubApp{ID: "7", Key: os.DevNull}, "acme/app", "is not a GitHub App's private key"},
	} {
		s, err := source(c.app, c.name)
		if err == nil {
			_, err = s.Secret(t.Context())
		}
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "Bearer")
	}

	// With the installation's ID, all repositories share one token.
	app.Installation = "42"
	var sources []*Source
	for i := range 1000 {
		next, err := source(app, fmt.Sprint("acme/app", i))
		require.NoError(t, err)
		sources = append(sources, next)
	}
	var requests sync.WaitGroup
	for _, s := range sources {
		requests.Go(func() { assert.Equal(t, "ghs_2{}", secretOf(t, s)) })
	}
	requests.Wait()
	assert.Equal(t, token, secretOf(t, s))
}

func TestAGitHubAppsTokenIsRenewedBeforeItExpires(t *testing.T) {
	g := newGitHub(t)
	synctest.Test(t, func(t *testing.T) {
		app := &policyfile.GitHubApp{ID: "7", Key: g.keyFile, Installation: "42"}
		s, err := New(policyfile.Credential{GitHubApp: app}, owner, g, new(secrets.Set))
		require.NoError(t, err)
		assert.Equal(t, "ghs_1{}", secretOf(t, s))
		time.Sleep(49 * time.Minute)
		assert.Equal(t, "ghs_1{}", secretOf(t, s))
		time.Sleep(time.Minute)
		assert.Equal(t, "ghs_2{}", secretOf(t, s))
		s.Expire()
		assert.Equal(t, "ghs_3{}", secretOf(t, s))
	})
}
