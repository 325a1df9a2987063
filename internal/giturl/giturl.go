// Package giturl parses the URL of a git repository. It imports no network code, so that any of the
// gate's programs may use it.
package giturl

import (
	"cmp"
	"errors"
	"net/url"
	"strings"
)

// URL is a repository's URL in parts.
type URL struct {
	// Scheme is http, https or ssh. Port is the scheme's default if the URL gives none.
	Scheme, User, Host, Port string
	// Path is what the server is asked for.
	Path string
	// HasCredential is set by a password, and by an HTTP user, which is often the token itself.
	HasCredential bool
	// HasQuery is set by a query or a fragment.
	HasQuery bool
}

// The error leaves out the text, which may hold a password.
var errSyntax = errors.New("it is neither an http, https or ssh URL nor USER@HOST:PATH")

var defaultPorts = map[string]string{"http": "80", "https": "443", "ssh": "22"}

// Parse reads an http, https or ssh URL, or scp's [USER@]HOST:PATH.
func Parse(text string) (URL, error) {
	if !strings.Contains(text, "://") {
		return parseSCP(text)
	}
	u, err := url.Parse(text)
	if err != nil || defaultPorts[u.Scheme] == "" || u.Hostname() == "" {
		return URL{}, errSyntax
	}
	path := strings.TrimRight(u.Path, "/")
	if u.Scheme == "ssh" && strings.HasPrefix(path, "/~") {
		path = path[1:]
	}
	_, hasPassword := u.User.Password()
	return URL{
		Scheme: u.Scheme, User: u.User.Username(), Host: u.Hostname(),
		Port: cmp.Or(u.Port(), defaultPorts[u.Scheme]), Path: path,
		HasCredential: hasPassword || u.User != nil && u.Scheme != "ssh",
		HasQuery:      u.RawQuery+u.Fragment != "",
	}, nil
}

// parseSCP reads [USER@]HOST:PATH, where an IPv6 host is in brackets.
func parseSCP(text string) (URL, error) {
	login, path, _ := strings.Cut(text, ":")
	// To git, a slash before the colon means a local path.
	if login == "" || path == "" || strings.Contains(login, "/") {
		return URL{}, errSyntax
	}
	if before, after, _ := strings.Cut(text, "]:"); strings.Contains(login, "[") && after != "" {
		login, path = before, after
	} else if path[0] == ':' {
		return URL{}, errSyntax // HELPER::ADDRESS names a remote helper
	}
	at := strings.LastIndexByte(login, '@')
	return URL{
		Scheme: "ssh", User: login[:max(at, 0)], Host: strings.TrimPrefix(login[at+1:], "["),
		Port: defaultPorts["ssh"], Path: cmp.Or(strings.TrimRight(path, "/"), "/"),
	}, nil
}

// HostPort returns HOST:PORT, to dial.
func (u URL) HostPort() string { return u.bracketedHost() + ":" + u.Port }

func (u URL) bracketedHost() string {
	if strings.Contains(u.Host, ":") {
		return "[" + u.Host + "]"
	}
	return u.Host
}

// HasDefaultPort reports whether the port is the scheme's own.
func (u URL) HasDefaultPort() bool { return u.Port == defaultPorts[u.Scheme] }

// GitHubAPI returns the URL of the REST API if the host is GitHub, in the cloud or self-hosted.
func (u URL) GitHubAPI() string {
	host := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(u.Host), "api."), "ssh.")
	switch {
	case host == "github.com" || strings.HasSuffix(host, ".ghe.com"):
		return "https://api." + host
	case u.Scheme == "ssh":
		return "https://" + u.bracketedHost() + "/api/v3"
	}
	return u.Scheme + "://" + strings.TrimSuffix(u.HostPort(), ":"+defaultPorts[u.Scheme]) + "/api/v3"
}

// Stem returns a repository's URL or path without its trailing slashes and .git.
func Stem(name string) string {
	return strings.TrimRight(strings.TrimSuffix(strings.TrimRight(name, "/"), ".git"), "/")
}

// Aliases returns the Stem of the repository's usual other URLs, which a gate of release 1
// rewrites.
func (u URL) Aliases() []string {
	name := strings.TrimPrefix(Stem(u.Path), "/")
	path := (&url.URL{Path: "/" + name}).EscapedPath()
	host := u.bracketedHost()
	login, prefix := "git@", u.Scheme+"://"
	if u.Scheme == "ssh" {
		login = cmp.Or(u.User, "git") + "@"
		prefix += login
	}
	return []string{
		prefix + u.HostPort() + path,
		u.Scheme + "://" + strings.TrimSuffix(u.HostPort(), ":"+defaultPorts[u.Scheme]) + path,
		"https://" + host + path,
		"http://" + host + path,
		login + host + ":" + name,
		login + host + ":/" + name,
		"ssh://" + login + host + path,
		"git+ssh://" + login + host + path,
	}
}
