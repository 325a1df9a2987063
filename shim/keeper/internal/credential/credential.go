// Package credential reads the secrets that the keeper sends in HTTP headers, and renews those that
// expire.
package credential

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/secretfile"
)

// renewTimeout bounds a credential's command, and the requests for a GitHub App's token.
const renewTimeout = 30 * time.Second

// Source gives the current value of one credential.
type Source struct {
	config policyfile.Credential
	masked *secrets.Set
	// renew, for a secret that expires, returns a new one and the time at which to renew that.
	renew func(context.Context) (string, time.Time, error)

	mu      sync.Mutex
	cached  string
	renewAt time.Time
}

// New checks that the credential can be read. It starts no process and connects to nothing. The
// secret is for owner, a repository's or service's URL. transport is for a GitHub App's requests.
// Each secret that the source gives out is first added to masked.
func New(config policyfile.Credential, owner string, transport http.RoundTripper, masked *secrets.Set) (*Source, error) {
	s := &Source{config: config, masked: masked}
	var err error
	switch {
	case config.Command != nil:
		s.renew, err = newCommand(*config.Command)
	case config.GitHubApp != nil:
		s.renew, err = newGitHubApp(*config.GitHubApp, owner, transport)
	default:
		_, err = s.Secret(context.Background())
	}
	return s, err
}

// Secret returns the token or password, or "" if the policy names none. It reads a file each time,
// so that a rotated token needs no restart.
func (s *Source) Secret(ctx context.Context) (string, error) {
	var text, source string
	var err error
	switch c := s.config; {
	case s.renew != nil:
		return s.renewed(ctx)
	case c.File != "":
		source = "file " + c.File
		if text, err = secretfile.Read(c.File); err != nil {
			return "", fmt.Errorf("reading the credential: %w", err)
		}
	case c.Env != "":
		value, set := os.LookupEnv(c.Env)
		if !set {
			return "", fmt.Errorf("the credential's variable %s is not set; "+
				"export it (sudo passes it on only with --preserve-env=%[1]s)", c.Env)
		}
		text, source = secretfile.Clean(value), "variable "+c.Env
	default:
		return "", nil
	}
	if err := check(text, source); err != nil {
		return "", err
	}
	s.masked.Keep(text)
	return text, nil
}

func check(secret, source string) error {
	switch {
	case secret == "":
		return fmt.Errorf("the credential's %s is empty; put the token or password in it", source)
	case strings.ContainsAny(secret, "\r\n\x00"):
		return fmt.Errorf("the credential's %s must hold the token or password alone, on one line", source)
	}
	return nil
}

func (s *Source) renewed(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Round(0) compares by the wall clock, which goes on while the machine sleeps.
	if time.Now().Round(0).Before(s.renewAt) {
		return s.cached, nil
	}
	ctx, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	secret, renewAt, err := s.renew(ctx)
	if err != nil {
		return "", err
	}
	s.masked.Keep(secret)
	s.cached, s.renewAt = secret, renewAt
	return secret, nil
}

// Authorization returns the value of the Authorization header, or "" if the policy names no
// credential. defaultScheme, basic or bearer, applies if the policy gives no scheme or username.
func (s *Source) Authorization(ctx context.Context, defaultScheme string) (string, error) {
	secret, err := s.Secret(ctx)
	if secret == "" {
		return "", err
	}
	if s.config.Username == "" && cmp.Or(s.config.Scheme, defaultScheme) == "bearer" {
		return "Bearer " + secret, nil
	}
	basic := base64.StdEncoding.EncodeToString([]byte(cmp.Or(s.config.Username, "x-access-token") + ":" + secret))
	s.masked.Keep(strings.TrimRight(basic, "="))
	return "Basic " + basic, nil
}
