package keeper

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/imgtool/imgtool/internal/forgeways"
	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge"
	"github.com/imgtool/imgtool/shim/keeper/internal/lfs"
	"github.com/imgtool/imgtool/shim/keeper/internal/mirror"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/push"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// repository holds the handlers of one repository of the policy.
type repository struct {
	address  giturl.URL
	ways     forgeways.Ways
	upstream *remote.Remote
	pushes   *push.Gate
	lfs      *lfs.Server
	// forge is nil unless the policy names one.
	forge *forge.Repository
}

// routes finds a request's repository. The URL upstream comes from the policy alone, so no trick in
// a path can lead to another one.
type routes struct {
	// all is in the policy's order.
	all    []*repository
	byName map[giturl.Name][]*repository
	// rewrites are made on first use, since only a gate of release 1 needs them.
	rewrites func() []wire.Route
}

func (k *Keeper) newRoutes(config Config, network *outbound.Network, masked *secrets.Set) (*routes, error) {
	rs := &routes{byName: map[giturl.Name][]*repository{}}
	rs.rewrites = sync.OnceValue(rs.listRewrites)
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
		if entry.Checkout != "" {
			upstream.UseCheckout(entry.Checkout, rules.Git.Lanes)
		}
		m := mirror.New(git, config.StateDir, upstream)
		r := &repository{
			upstream: upstream,
			pushes: &push.Gate{
				Lifetime: k.lifetime, Policy: rules, Upstream: upstream, Journal: k.journal, Slots: slots, Mirror: m,
			},
			lfs:   &lfs.Server{Policy: rules, Upstream: upstream, Journal: k.journal},
			forge: forge.New(entry, upstream, m, rules),
		}
		r.address, _ = giturl.Parse(entry.URL) // remote.New has parsed it
		r.ways = forgeways.Of(r.address, entry.API)
		name := r.address.Name()
		for _, other := range rs.byName[name] {
			if giturl.Stem(other.upstream.URL) == giturl.Stem(entry.URL) {
				return nil, fmt.Errorf("repository %s is listed twice in the policy; keep one entry", entry.URL)
			}
		}
		rs.all, rs.byName[name] = append(rs.all, r), append(rs.byName[name], r)
	}
	for i, r := range rs.all {
		if name := r.address.NameOverSSH(config.Policy.Repositories[i].API); rs.byName[name] == nil {
			rs.byName[name] = []*repository{r}
		}
	}
	return rs, nil
}

// lookUp returns the repository that a URL names in any of its spellings, or nil. Where several
// entries have that name, the one that is spelled most like the URL wins.
func (rs *routes) lookUp(text string) *repository {
	u, err := giturl.Parse(strings.TrimPrefix(text, "git+"))
	if err != nil {
		return nil
	}
	var best *repository
	highest := 0
	for _, r := range rs.byName[u.Name()] {
		if score := likeness(u, r.address); score > highest {
			best, highest = r, score
		}
	}
	return best
}

// likeness compares two URLs of the same name. It is 0 if the asked one is for another web server.
func likeness(asked, listed giturl.URL) int {
	switch {
	case asked.Scheme == listed.Scheme && asked.Port == listed.Port:
		if giturl.Stem(asked.Path) == giturl.Stem(listed.Path) && (asked.Scheme != "ssh" || asked.User == listed.User) {
			return 3
		}
		return 2
	case asked.Scheme == "ssh" || asked.HasDefaultPort():
		return 1
	}
	return 0
}

// find splits a URL into the repository's and the endpoint, such as info/refs. The repository is
// nil unless the policy lists it, and the endpoint is empty unless it is one of git's.
func (rs *routes) find(original string) (r *repository, name, endpoint string) {
	for _, suffix := range []string{"/info/lfs/", "/info/refs", "/" + remote.UploadPack, "/" + remote.ReceivePack} {
		if at := strings.LastIndex(original, suffix); at >= 0 && r == nil {
			name, endpoint = original[:at], original[at+1:]
			r = rs.lookUp(name)
		}
	}
	return r, cmp.Or(name, original), endpoint
}
