package keeper

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"slices"

	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/service"
	"github.com/imgtool/imgtool/shim/policyfile"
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

// of returns the host of an absolute URL, or nil.
func (hs hosts) of(u *url.URL) *host {
	target, _ := outbound.TargetOf(u)
	if h := hs[target.Canonical()]; h != nil && h.scheme == u.Scheme {
		return h
	}
	return nil
}

// addHosts fills in the hosts, the services and the certificates.
func (k *Keeper) addHosts(a, old *access) error {
	for _, entry := range a.file.Services {
		s, err := k.serviceFor(entry, old)
		var h *host
		if err == nil {
			h, err = a.hosts.add(entry.URL, s.Trusted, false)
		}
		if err != nil {
			return fmt.Errorf("service %s: %w", entry.URL, err)
		}
		a.services, h.services = append(a.services, s), append(h.services, s)
		slices.SortStableFunc(h.services, func(a, b *service.Service) int { return len(b.Path) - len(a.Path) })
	}
	for i, entry := range a.file.Repositories {
		var err error
		r := k.routes.all[i]
		if r.address.Scheme != "ssh" {
			_, err = a.hosts.add(entry.URL, r.upstream.Trusted, false)
		}
		if err == nil && r.forge != nil {
			err = a.addForge(entry, r.upstream.Trusted)
		}
		if err != nil {
			return fmt.Errorf("repository %s: %w", entry.URL, err)
		}
	}
	// A submodule may name any repository by its usual https URL.
	for _, r := range k.routes.all {
		_, _ = a.hosts.add("https://"+net.JoinHostPort(r.address.Name().Host, "443"), r.upstream.Trusted, true)
	}
	return k.addCertificates(a)
}

// serviceFor keeps a service that has not changed, and with it the requests that it is serving.
func (k *Keeper) serviceFor(entry policyfile.Service, old *access) (*service.Service, error) {
	for i, s := range old.services {
		if reflect.DeepEqual(entry, old.file.Services[i]) {
			return s, nil
		}
	}
	return service.New(entry, k.network, k.journal, k.masked)
}
