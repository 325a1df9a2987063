package keeper

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/internal/giturl"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge"
	"github.com/imgtool/imgtool/shim/keeper/internal/lfs"
	"github.com/imgtool/imgtool/shim/keeper/internal/mirror"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/push"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// gitPathPrefix starts the paths to which git's URLs are rewritten: /git/NUMBER/NAME.
const gitPathPrefix = "/git/"

// repository holds the handlers of one repository of the policy.
type repository struct {
	upstream *remote.Remote
	pushes   *push.Gate
	lfs      *lfs.Server
	forge    *forge.Repository
}

// routes finds a request's repository by an exact match. The URL upstream comes from the policy
// alone, so no trick in a path can lead to another one.
type routes struct {
	all []*repository
	// bySpelling is keyed by giturl.Stem of a URL.
	bySpelling map[string]*repository
	// rewrites are git's URL rewrites. The NUMBER in a path is an index into them.
	rewrites []wire.Route
}

func (k *Keeper) newRoutes(config Config, network *outbound.Network, masked *secrets.Set) (*routes, error) {
	rs := &routes{bySpelling: map[string]*repository{}}
	if len(config.Policy.Repositories) == 0 {
		return rs, nil
	}
	git, err := mirror.FindGit()
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(config.StateDir + "/."); err != nil {
		return nil, fmt.Errorf("the keeper needs a folder for its copies of repositories: %w", err)
	}
	slots, rules := make(chan struct{}, k.maxPushes), config.Policy.Policy
	for _, entry := range config.Policy.Repositories {
		upstream, err := remote.New(entry, network, masked)
		if err != nil {
			return nil, fmt.Errorf("repository %s: %w", entry.URL, err)
		}
		r := &repository{
			upstream: upstream,
			pushes: &push.Gate{
				Lifetime: k.lifetime, Policy: rules, Upstream: upstream, Journal: k.journal, Slots: slots,
				Mirror: mirror.New(git, config.StateDir, upstream),
			},
			lfs:   &lfs.Server{Policy: rules, Upstream: upstream, Journal: k.journal},
			forge: forge.New(entry, upstream, rules),
		}
		if !rs.add(upstream.Spellings()[0], r) {
			return nil, fmt.Errorf("repository %s is listed twice in the policy; keep one entry", entry.URL)
		}
		rs.all = append(rs.all, r)
	}
	// Aliases are added last, so that one entry's own URL wins over another's alias.
	for _, r := range rs.all {
		for _, spelling := range r.upstream.Spellings() {
			rs.add(spelling, r)
		}
	}
	return rs, nil
}

func (rs *routes) add(spelling string, r *repository) bool {
	if rs.bySpelling[spelling] != nil {
		return false
	}
	rs.bySpelling[spelling] = r
	rs.rewrites = append(rs.rewrites, wire.Route{Prefix: spelling, Path: pathOf(len(rs.rewrites), spelling)})
	return true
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
	if err != nil || int(number) >= len(rs.rewrites) {
		return "", false
	}
	rest, found := strings.CutPrefix(u.EscapedPath(), rs.rewrites[number].Path)
	return rs.rewrites[number].Prefix + rest, found
}

// find splits a URL into the repository's name and the endpoint, such as info/refs. The repository
// is nil unless the policy lists it.
func (rs *routes) find(original string) (r *repository, name, endpoint string) {
	for _, suffix := range []string{"/info/lfs/", "/info/refs", "/" + remote.UploadPack, "/" + remote.ReceivePack} {
		if at := strings.LastIndex(original, suffix); at >= 0 {
			name, endpoint = original[:at], original[at+1:]
			if rs.bySpelling[giturl.Stem(name)] != nil {
				break
			}
		}
	}
	return rs.bySpelling[giturl.Stem(name)], cmp.Or(name, original), endpoint
}
