package credential

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/keeper/internal/shared"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/secretfile"
)

// renewMargin is how long before its expiry an installation token is replaced.
const renewMargin = 10 * time.Minute

// gitHubApp gets installation tokens.
type gitHubApp struct {
	policyfile.GitHubApp
	key       *rsa.PrivateKey
	transport http.RoundTripper
	// repository is OWNER/NAME, for an App whose installation has to be looked up.
	repository string
}

// newGitHubApp returns the cache of an installation's token. If the policy names no installation,
// the token is for the owner's repository alone.
func newGitHubApp(config policyfile.GitHubApp, owner string, transport http.RoundTripper, keeper *secrets.Set) (*cache, error) {
	u, err := giturl.Parse(owner)
	if err != nil {
		return nil, err
	}
	app := &gitHubApp{GitHubApp: config, transport: transport}
	app.API = strings.TrimRight(cmp.Or(config.API, u.GitHubAPI()), "/")
	if config.Installation == "" {
		app.repository = strings.TrimPrefix(giturl.Stem(u.Path), "/")
		if strings.Count(app.repository, "/") != 1 {
			return nil, errors.New("github_app needs a URL that ends in OWNER/NAME, or its installation's ID")
		}
	}
	app.key, err = shared.Get(sharingKey{keeper, "key", config.Key},
		func() (*rsa.PrivateKey, error) { return readAppKey(config.Key) })
	if err != nil {
		return nil, err
	}
	return shared.Get(sharingKey{keeper, "app", fmt.Sprintf("%q %q", app.GitHubApp, app.repository)},
		func() (*cache, error) { return &cache{renew: app.token}, nil })
}

func readAppKey(file string) (*rsa.PrivateKey, error) {
	text, err := secretfile.Read(file)
	if err != nil {
		return nil, fmt.Errorf("reading the GitHub App's key: %w", err)
	}
	parsed, _ := ssh.ParseRawPrivateKey([]byte(text))
	key, isRSA := parsed.(*rsa.PrivateKey)
	if !isRSA || key == nil {
		return nil, fmt.Errorf("%s is not a GitHub App's private key; use the .pem file that GitHub made", file)
	}
	return key, nil
}

func (a *gitHubApp) token(ctx context.Context) (string, time.Time, error) {
	installation, scope := a.Installation, map[string][]string{}
	if installation == "" {
		var found struct{ ID int64 }
		if err := a.call(ctx, http.MethodGet, "/repos/"+a.repository+"/installation", nil, &found); err != nil {
			return "", time.Time{}, err
		}
		installation, scope["repositories"] = strconv.FormatInt(found.ID, 10), []string{path.Base(a.repository)}
	}
	var issued struct {
		Token     string
		ExpiresAt time.Time `json:"expires_at"`
	}
	body, _ := json.Marshal(scope) // strings always marshal
	if err := a.call(ctx, http.MethodPost, "/app/installations/"+installation+"/access_tokens", body, &issued); err != nil {
		return "", time.Time{}, err
	}
	return issued.Token, issued.ExpiresAt.Add(-renewMargin), check(issued.Token, "token from GitHub")
}

func (a *gitHubApp) call(ctx context.Context, method, endpoint string, body []byte, answer any) error {
	jwt, err := a.jwt()
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, a.API+endpoint, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{
		"Authorization": {"Bearer " + jwt}, "Accept": {"application/vnd.github+json"},
		"Content-Type": {"application/json"}, "User-Agent": {"deny-gate-keeper"},
	}
	response, err := a.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("getting the GitHub App's token: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("getting the GitHub App's token: %s answers %d; check the App's id and key, "+
			"that it is installed there, and this machine's clock", request.URL, response.StatusCode)
	}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(answer) != nil {
		return fmt.Errorf("getting the GitHub App's token: %s is not GitHub's API; set github_app.api", a.API)
	}
	return nil
}

// jwt returns the App's proof of identity. GitHub takes one that lasts at most ten minutes, and a
// minute on each side allows for clock drift.
func (a *gitHubApp) jwt() (string, error) {
	now, encode := time.Now().Unix(), base64.RawURLEncoding.EncodeToString
	claims, _ := json.Marshal(map[string]any{"iss": a.ID, "iat": now - 60, "exp": now + 8*60})
	signed := encode([]byte(`{"alg":"RS256","typ":"JWT"}`)) + "." + encode(claims)
	sum := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(rand.Reader, a.key, crypto.SHA256, sum[:])
	return signed + "." + encode(signature), err
}
