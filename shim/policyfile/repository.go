package policyfile

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// Repository is an upstream that the agent reaches through the keeper. Its paths are absolute once
// loaded; the user writes them from the policy file's folder, or from ~/.
type Repository struct {
	// URL is http://, https://, ssh:// or USER@HOST:PATH.
	URL        string     `yaml:"url"`
	Credential Credential `yaml:"credential"`
	// CAFile holds certificates that an HTTPS upstream may chain to, besides the system's.
	CAFile string `yaml:"ca_file"`
	// KnownHosts holds an ssh upstream's host key, if ssh's own files don't.
	KnownHosts string `yaml:"known_hosts"`
}

// Credential says where the keeper finds a repository's secret. At most one source is set.
type Credential struct {
	File     string `yaml:"file"`
	Env      string `yaml:"env"`
	SSHKey   string `yaml:"ssh_key"`
	Username string `yaml:"username"`
}

// resolve checks the repository and makes its paths absolute. An error comes with its key, and
// never repeats a value, which may be a secret in the wrong place.
func (r *Repository) resolve(folder string) (key string, err error) {
	ssh, err := isSSH(r.URL)
	if err != nil {
		return "url", err
	}
	if err := r.Credential.check(ssh); err != nil {
		return "credential", err
	}
	for _, path := range []*string{&r.Credential.File, &r.Credential.SSHKey, &r.CAFile, &r.KnownHosts} {
		if *path, err = absolute(folder, *path); err != nil {
			return "credential", err
		}
	}
	return "", nil
}

func isSSH(address string) (bool, error) {
	wrong := errors.New("write the repository's clone URL, such as https://git.example.com/acme/app.git or git@git.example.com:acme/app.git")
	if strings.HasPrefix(address, "-") || strings.ContainsFunc(address, func(r rune) bool { return r <= ' ' }) {
		return false, wrong
	}
	if !strings.Contains(address, "://") {
		host, path, _ := strings.Cut(address, ":")
		if host == "" || path == "" || strings.Contains(host, "/") || strings.HasPrefix(path, ":") {
			return false, wrong
		}
		return true, nil
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/") == "" || u.RawQuery+u.Fragment != "" ||
		u.Scheme != "https" && u.Scheme != "http" && u.Scheme != "ssh" {
		return false, wrong
	}
	if _, password := u.User.Password(); password || u.User != nil && u.Scheme != "ssh" {
		return false, errors.New("the agent sees this URL, so take the user and password out of it and give them under credential")
	}
	return u.Scheme == "ssh", nil
}

func (c Credential) check(ssh bool) error {
	switch token := c.File != "" || c.Env != ""; {
	case c.File != "" && c.Env != "", token && c.SSHKey != "":
		return errors.New("give only one of file, env and ssh_key")
	case ssh && token:
		return errors.New("an ssh URL takes ssh_key; file and env hold an HTTP password or token")
	case !ssh && c.SSHKey != "":
		return errors.New("an HTTP URL takes file or env; ssh_key needs an ssh URL")
	case strings.ContainsAny(c.Env, "$={} "):
		return errors.New("env takes the variable's name alone, such as GIT_TOKEN")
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
