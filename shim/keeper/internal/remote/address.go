package remote

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strings"
)

// address is a repository's URL taken apart.
type address struct {
	scheme, user, host, port string
	// path is what the server is asked for.
	path string
}

var defaultPorts = map[string]string{"http": "80", "https": "443", "ssh": "22"}

func parseAddress(text string) (address, error) {
	if !strings.Contains(text, "://") {
		return parseSCP(text)
	}
	u, err := url.Parse(text)
	if err != nil || defaultPorts[u.Scheme] == "" || u.Hostname() == "" {
		return address{}, fmt.Errorf("%q is not an http, https or ssh URL", text)
	}
	a := address{u.Scheme, u.User.Username(), u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]), strings.TrimRight(u.Path, "/")}
	if a.scheme == "ssh" && strings.HasPrefix(a.path, "/~") {
		a.path = a.path[1:]
	}
	return a, nil
}

// parseSCP reads [USER@]HOST:PATH, where an IPv6 host is in brackets.
func parseSCP(text string) (address, error) {
	separator := ":"
	if before, _, _ := strings.Cut(text, ":"); strings.Contains(before, "[") {
		separator = "]:"
	}
	login, path, _ := strings.Cut(text, separator)
	at := strings.LastIndexByte(login, '@')
	a := address{"ssh", login[:max(at, 0)], strings.TrimPrefix(login[at+1:], "["), "22", strings.TrimRight(path, "/")}
	if a.host == "" || a.path == "" || a.path[0] == '-' {
		return address{}, fmt.Errorf("%q is not USER@HOST:PATH", text)
	}
	return a, nil
}

func (a address) hostPort() string { return net.JoinHostPort(a.host, a.port) }

// authority leaves out the scheme's usual port.
func (a address) authority() string {
	return strings.TrimSuffix(a.hostPort(), ":"+defaultPorts[a.scheme])
}

// Stem returns a repository's URL or path without the endings that make no difference.
func Stem(name string) string {
	return strings.TrimRight(strings.TrimSuffix(strings.TrimRight(name, "/"), ".git"), "/")
}

// Spellings returns the ways in which people write the repository's URL, each as its Stem: the
// policy's own first, then those that a forge offers beside it and submodules often use.
func (r *Remote) Spellings() []string {
	a := r.address
	name := strings.TrimPrefix(Stem(a.path), "/")
	escaped := (&url.URL{Path: "/" + name}).EscapedPath()
	host := strings.TrimSuffix(a.hostPort(), ":"+a.port)
	login := "git@"
	if a.scheme == "ssh" && a.user != "" {
		login = a.user + "@"
	}
	spellings := []string{Stem(r.URL)}
	if a.scheme == "ssh" {
		spellings = append(spellings, "ssh://"+login+a.hostPort()+escaped, "ssh://"+a.authority()+escaped)
	} else {
		spellings = append(spellings, a.scheme+"://"+a.hostPort()+escaped, a.scheme+"://"+a.authority()+escaped)
	}
	return append(spellings, "https://"+host+escaped, "http://"+host+escaped,
		login+host+":"+name, login+host+":/"+name, "ssh://"+login+host+escaped, "git+ssh://"+login+host+escaped)
}
