package keeper

import (
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"sync"

	"github.com/imgtool/imgtool/shim/keeper/internal/authority"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/keeper/internal/service"
)

// host is one that the keeper answers for, because the policy names a repository, its forge or a
// service on it. The keeper reads each request to it.
type host struct {
	scheme string
	target outbound.Target
	// trusted is the way there for the requests that get no credential.
	trusted *outbound.Trusted
	// services has the longest path first.
	services []*service.Service
	// alias is set if the policy names the host only with another scheme or port.
	alias bool
	// forgeAPI is the folder that holds a forge's APIs, if they are there: / or one that ends in /api/.
	forgeAPI string
	// tls is made on first use. It is nil for plain HTTP.
	tls func() (*tls.Config, error)
}

// hosts is keyed by a canonical target.
type hosts map[outbound.Target]*host

// add returns the host of an http or https URL, which it adds if it is new.
func (hs hosts) add(address string, trusted *outbound.Trusted, alias bool) (*host, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	target, err := outbound.TargetOf(u)
	if err != nil {
		return nil, err
	}
	target = target.Canonical()
	if hs[target] == nil {
		hs[target] = &host{scheme: u.Scheme, target: target, trusted: trusted, alias: alias}
	}
	if !alias && hs[target].scheme != u.Scheme {
		return nil, fmt.Errorf("the policy names %s with both http and https; keep one", target)
	}
	return hs[target], nil
}

// addHosts fills in the keeper's hosts, placeholders and certificate authority.
func (k *Keeper) addHosts(config Config, network *outbound.Network, masked *secrets.Set) error {
	k.hosts = hosts{}
	for _, entry := range config.Policy.Services {
		s, err := service.New(entry, network, k.journal, masked)
		var h *host
		if err == nil {
			h, err = k.hosts.add(entry.URL, s.Trusted, false)
		}
		if err != nil {
			return fmt.Errorf("service %s: %w", entry.URL, err)
		}
		h.services = append(h.services, s)
		slices.SortStableFunc(h.services, func(a, b *service.Service) int { return len(b.Path) - len(a.Path) })
		if entry.Placeholder != "" {
			k.placeholders = append(k.placeholders, entry.Placeholder)
		}
	}
	for i, entry := range config.Policy.Repositories {
		var err error
		r := k.routes.all[i]
		if r.address.Scheme != "ssh" {
			_, err = k.hosts.add(entry.URL, r.upstream.Trusted, false)
		}
		if err == nil && r.forge != nil {
			err = k.addForge(entry, r.upstream.Trusted)
		}
		if err != nil {
			return fmt.Errorf("repository %s: %w", entry.URL, err)
		}
	}
	// A submodule may name any repository by its usual https URL.
	for _, r := range k.routes.all {
		_, _ = k.hosts.add("https://"+net.JoinHostPort(r.address.Name().Host, "443"), r.upstream.Trusted, true)
	}
	return k.addAuthority()
}

func (k *Keeper) addAuthority() (err error) {
	names := map[string]bool{}
	for _, h := range k.hosts {
		if h.scheme == "https" {
			names[h.target.Host] = true
			h.tls = sync.OnceValues(func() (*tls.Config, error) { return k.authority.Server(h.target.Host) })
		}
	}
	if len(names) > 0 {
		if k.authority, err = authority.New(slices.Sorted(maps.Keys(names))); err != nil {
			return fmt.Errorf("making the keeper's certificate authority: %w", err)
		}
	}
	return nil
}

// Authority returns the PEM certificate that a container's clients must trust, or nil if the keeper
// ends no TLS. The entrypoint gets it from the keeper; a launcher needs it only to mount it.
func (k *Keeper) Authority() []byte {
	if k.authority == nil {
		return nil
	}
	return slices.Clone(k.authority.PEM)
}
