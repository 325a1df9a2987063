package policyfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/imgtool/imgtool/internal/giturl"
)

// Repository is an upstream that the agent reaches through the keeper. Its paths are absolute once
// loaded; the user writes them from the policy file's folder, or from ~/.
type Repository struct {
	// URL is http://, https://, ssh:// or USER@HOST:PATH.
	URL        string     `yaml:"url,omitempty"`
	Credential Credential `yaml:"credential,omitempty"`
	// CAFile holds certificates that an HTTPS upstream may chain to, besides the system's.
	CAFile string `yaml:"ca_file,omitempty"`
	// KnownHosts holds an ssh upstream's host key, if ssh's own files don't.
	KnownHosts string `yaml:"known_hosts,omitempty"`
	// Forge is github, gitlab or gitea if the agent may work with pull requests.
	Forge string `yaml:"forge,omitempty"`
	// API is the URL of the forge's API. Once loaded, it is set whenever Forge is, and has no
	// trailing slash.
	API string `yaml:"api,omitempty"`
	// Checkout, if set, is a checkout on the keeper's machine that is served at URL. No policy file
	// can name one.
	Checkout string `yaml:"-"`
}

// resolve checks the repository and makes its paths absolute. An error comes with its key, and
// never repeats a value, which may be a secret in the wrong place.
func (r *Repository) resolve(folder string) (key string, err error) {
	u, err := checkURL(r.URL)
	if err != nil {
		return "url", err
	}
	if err := r.Credential.resolve(folder, u.Scheme == "ssh"); err != nil {
		return "credential", err
	}
	if key, err := r.resolveForge(u); err != nil {
		return key, err
	}
	return "credential", makeAbsolute(folder, &r.CAFile, &r.KnownHosts)
}

// checkURL parses a repository's URL, and refuses one that doesn't belong in a policy.
func checkURL(text string) (giturl.URL, error) {
	u, err := giturl.Parse(text)
	switch {
	case err != nil, u.Path == "", u.HasQuery, strings.HasPrefix(text, "-"),
		strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' }):
		return u, errors.New("write the repository's clone URL, such as " +
			"https://git.example.com/acme/app.git or git@git.example.com:acme/app.git")
	case u.HasCredential:
		return u, errors.New("the agent sees this URL, so take the user and password out of it " +
			"and give them under credential; the agent's remote may keep its USER@")
	case strings.Contains(text, "*"):
		return u, errors.New("a repository's URL takes no wildcard; list each repository")
	}
	return u, nil
}

// makeAbsolute takes paths from the policy's folder, or from ~/.
func makeAbsolute(folder string, paths ...*string) (err error) {
	for _, path := range paths {
		if *path, err = absolute(folder, *path); err != nil {
			return err
		}
	}
	return nil
}

func absolute(folder, path string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if path == "" || filepath.IsAbs(path) {
		return path, nil
	}
	return filepath.Abs(filepath.Join(folder, path))
}
