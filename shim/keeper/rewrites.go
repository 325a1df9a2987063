package keeper

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// gitPathPrefix starts the paths to which a gate of release 1 has git rewrite its URLs:
// /git/NUMBER/NAME. The NUMBER is an index into the rewrites.
const gitPathPrefix = "/git/"

func (rs *routes) listRewrites() (rewrites []wire.Route) {
	seen := map[string]bool{}
	for _, r := range rs.all {
		for _, spelling := range append(r.address.Aliases(), giturl.Stem(r.upstream.URL)) {
			if !seen[spelling] {
				seen[spelling] = true
				rewrites = append(rewrites, wire.Route{Prefix: spelling, Path: pathOf(len(rewrites), spelling)})
			}
		}
	}
	return rewrites
}

// pathOf returns the path to which a URL is rewritten. It ends in the repository's name, for those
// who read git's output.
func pathOf(number int, spelling string) string {
	name := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '-' || r == '.' {
			return r
		}
		return '_'
	}, spelling[strings.LastIndexAny(spelling, "/:")+1:])
	return gitPathPrefix + strconv.Itoa(number) + "/" + name
}

// original returns the URL that git has rewritten to this path. Git rewrites by prefix, so it may
// be another repository's: acme/app-docs starts like acme/app.
func (rs *routes) original(u *url.URL) (string, bool) {
	digits, _, _ := strings.Cut(strings.TrimPrefix(u.EscapedPath(), gitPathPrefix), "/")
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || int(number) >= len(rs.rewrites()) {
		return "", false
	}
	rewrite := rs.rewrites()[number]
	rest, found := strings.CutPrefix(u.EscapedPath(), rewrite.Path)
	return rewrite.Prefix + rest, found
}

// serveRewritten answers a request for the URL that git has rewritten. An unlisted repository on an
// allowed host is redirected to that URL, which the client then reaches with no credential.
func (k *Keeper) serveRewritten(w http.ResponseWriter, r *http.Request, original string) {
	repo, name, endpoint := k.routes.find(original)
	if repo != nil {
		k.serveGit(w, r, repo, endpoint)
		return
	}
	if u, err := url.Parse(original); err == nil && (u.Scheme == "https" || u.Scheme == "http") {
		if target, err := outbound.TargetOf(u); err == nil && k.access.Load().rules.Lists(target) {
			u.RawQuery = r.URL.RawQuery
			w.Header().Set("Location", u.String())
			w.WriteHeader(http.StatusTemporaryRedirect)
			return
		}
	}
	k.refuseRepository(w, name)
}
