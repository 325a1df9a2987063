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

	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/keeper/internal/shared"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/secretfile"
)

// Source gives the current value of one credential.
type Source struct {
	config policyfile.Credential
	masked *secrets.Set
	// cache is nil for a file or a variable.
	cache *cache
}

// sharingKey is equal for the sources that may share a value. Each keeper has its own set of
// secrets, so two keepers share nothing.
type sharingKey struct {
	keeper     *secrets.Set
	kind, name string
}

// New checks that the credential can be read. It starts no process and connects to nothing. The
// secret is for owner, a repository's or service's URL. transport is for a GitHub App's requests.
// Each secret that the source gives out is first added to masked. Sources with the same masked and
// the same command, or the same installation of an App, share one secret.
func New(config policyfile.Credential, owner string, transport http.RoundTripper, masked *secrets.Set) (*Source, error) {
	switch {
	case config.Command != nil:
		c, err := shared.Get(sharingKey{masked, "command", fmt.Sprintf("%q", *config.Command)},
			func() (*cache, error) { return newCommand(*config.Command) })
		return &Source{config, masked, c}, err
	case config.GitHubApp != nil:
		c, err := newGitHubApp(*config.GitHubApp, owner, transport, masked)
		return &Source{config, masked, c}, err
	}
	return shared.Get(sharingKey{masked, "stored", fmt.Sprintf("%#v", config)}, func() (*Source, error) {
		s := &Source{config: config, masked: masked}
		_, err := s.Secret(context.Background())
		return s, err
	})
}

// Secret returns the token or password, or "" if the policy names none. It reads a file each time,
// so that a rotated token needs no restart.
func (s *Source) Secret(ctx context.Context) (string, error) {
	secret, err := s.read(ctx)
	if err != nil || secret == "" {
		return "", err
	}
	s.masked.Keep(secret)
	return secret, nil
}

func (s *Source) read(ctx context.Context) (string, error) {
	switch c := s.config; {
	case s.cache != nil:
		return s.cache.get(ctx)
	case c.File != "":
		text, err := secretfile.Read(c.File)
		if err != nil {
			return "", fmt.Errorf("reading the credential: %w", err)
		}
		return text, check(text, "file "+c.File)
	case c.Env != "":
		value, set := os.LookupEnv(c.Env)
		if !set {
			return "", fmt.Errorf("the credential's variable %s is not set; "+
				"export it (sudo passes it on only with --preserve-env=%[1]s)", c.Env)
		}
		text := secretfile.Clean(value)
		return text, check(text, "variable "+c.Env)
	}
	return "", nil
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

// Expire says that upstream has refused the secret, so the next request gets a new one from the
// command or the App. Further calls within five seconds take effect at the end of those. It does
// nothing to another kind of source, or to a nil one.
func (s *Source) Expire() {
	if s != nil && s.cache != nil {
		s.cache.expire()
	}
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
	user := cmp.Or(s.config.Username, "x-access-token")
	basic := base64.StdEncoding.EncodeToString([]byte(user + ":" + secret))
	s.masked.Keep(strings.TrimRight(basic, "="))
	return "Basic " + basic, nil
}
