// Package forgeways names the places at which a repository can be changed without the git rules.
package forgeways

import (
	"cmp"
	"net"
	"net/url"
	"slices"

	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/internal/named"
)

// Ways are one repository's.
type Ways struct {
	// Own is the canonical HOST:PORT of its URL, and API that of its forge's API, below APIPath.
	Own, API, APIPath string
	// Web is the forge's host.
	Web string
}

// Of returns the ways to a repository. api is the policy's, and may be empty.
func Of(address giturl.URL, api string) Ways {
	w := Ways{Web: address.Name().Host}
	switch {
	case api != "":
	case w.Web == "github.com":
		api = address.GitHubAPI()
	case address.Scheme == "ssh":
		api = "https://" + w.Web + "/api/v"
	default:
		// The APIs of GitHub, GitLab and Gitea all start so.
		api = address.Scheme + "://" + address.HostPort() + "/api/v"
	}
	w.Own, _, _ = named.ParseTarget(address.HostPort())
	if u, err := url.Parse(api); err == nil {
		port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
		w.API, _, _ = named.ParseTarget(net.JoinHostPort(u.Hostname(), port))
		w.APIPath = u.Path
	}
	return w
}

// Has reports whether a canonical HOST:PORT is one of the ways.
func (w Ways) Has(target string) bool {
	host, port, _ := net.SplitHostPort(target)
	return target == w.Own || target == w.API || giturl.URL{Host: host}.Name().Host == w.Web && slices.Contains([]string{"22", "80", "443"}, port)
}
