package keeper

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/service"
)

// isForge reports whether a canonical target leads to a repository's forge.
func (rs *routes) isForge(t outbound.Target) bool {
	return slices.ContainsFunc(rs.all, func(r *repository) bool { return r.ways.Has(t.String()) })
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
		own, _ := parseTarget(w.Own) // one that doesn't parse matches no rule
		api, _ := parseTarget(w.API)
		for _, target := range []outbound.Target{own, api, {Host: w.Web, Port: 443}, {Host: w.Web, Port: 22}} {
			if a.rules.Lists(target) {
				warn("egress.allow opens the forge at %s, where an agent with a token or key of its own can merge "+
					"to main; a listed repository needs no such entry", target)
			}
		}
		overlaps := func(s *service.Service) bool {
			return strings.HasPrefix(s.Path, w.APIPath) || strings.HasPrefix(w.APIPath, s.Path)
		}
		if h := a.hosts[api]; h != nil && slices.ContainsFunc(h.services, overlaps) {
			warn("a service gives the agent the forge's API at %s, and all that its credential may do there", api)
		}
	}
	return warnings
}
