package keeper

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/service"
)

// forgeWays are the places at which a repository can be changed without the git rules.
type forgeWays struct {
	// web is the forge's host, own the target of the repository's URL, and apiPath a path at api.
	web, apiPath string
	own, api     outbound.Target
}

func waysTo(address giturl.URL, api string) forgeWays {
	web := address.Name().Host
	switch {
	case api != "":
	case web == "github.com":
		api = address.GitHubAPI()
	case address.Scheme == "ssh":
		api = "https://" + web + "/api/v"
	default:
		// The APIs of GitHub, GitLab and Gitea all start so.
		api = address.Scheme + "://" + address.HostPort() + "/api/v"
	}
	ways := forgeWays{web: web}
	ways.own, _ = outbound.TargetOf(&url.URL{Host: address.HostPort()})
	if apiURL, err := url.Parse(api); err == nil {
		ways.api, _ = outbound.TargetOf(apiURL)
		ways.apiPath = apiURL.Path
	}
	ways.own, ways.api = ways.own.Canonical(), ways.api.Canonical()
	return ways
}

// isForge reports whether a canonical target leads to a repository's forge.
func (rs *routes) isForge(t outbound.Target) bool {
	web := giturl.URL{Host: t.Host}.Name().Host
	return slices.ContainsFunc(rs.all, func(r *repository) bool {
		return t == r.ways.own || t == r.ways.api || web == r.ways.web && slices.Contains([]uint16{22, 80, 443}, t.Port)
	})
}

var fetchPath = regexp.MustCompile(`^(/[\w~][\w.~-]*)+/git-upload-pack$`)

// asRead returns the request to pass on to an approved forge, or nil for one that might change
// something there, or that calls its API.
func asRead(r *http.Request, h *host) *http.Request {
	switch {
	case h.isForgeAPI(r) || r.Header.Get("Upgrade") != "" || service.IsPush(r):
		return nil
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return r
	case r.Method != http.MethodPost || r.URL.RawQuery != "" || !fetchPath.MatchString(r.URL.EscapedPath()):
		return nil
	}
	// An API's path may end so too, but it takes no write without a token or in this content type.
	fetch := r.Clone(r.Context())
	fetch.Header = http.Header{"Content-Type": {"application/x-git-upload-pack-request"}}
	for _, name := range []string{"Accept", "Content-Encoding", "Git-Protocol", "User-Agent"} {
		fetch.Header[name] = r.Header[name]
	}
	return fetch
}

// openForges returns a warning for each way to a repository's forge on which the git rules don't apply.
func (k *Keeper) openForges(a *access) (warnings []string) {
	warn := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(warnings, text) {
			warnings = append(warnings, text)
		}
	}
	for _, r := range k.routes.all {
		w := r.ways
		for _, target := range []outbound.Target{w.own, w.api, {Host: w.web, Port: 443}, {Host: w.web, Port: 22}} {
			if a.rules.Lists(target) {
				warn("egress.allow opens the forge at %s, where an agent with a token or key of its own can merge "+
					"to main; a listed repository needs no such entry", target)
			}
		}
		overlaps := func(s *service.Service) bool {
			return strings.HasPrefix(s.Path, w.apiPath) || strings.HasPrefix(w.apiPath, s.Path)
		}
		if h := a.hosts[w.api]; h != nil && slices.ContainsFunc(h.services, overlaps) {
			warn("a service gives the agent the forge's API at %s, and all that its credential may do there", w.api)
		}
	}
	return warnings
}
