package keeper

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/oneline"
)

// route dispatches a request: for a tunnel, for a URL, or for the keeper itself.
func (k *Keeper) route(w http.ResponseWriter, r *http.Request) {
	switch p := peerOf(r); {
	case p.host != nil && r.Method == http.MethodConnect:
		http.Error(w, "deny-gate: this connection leads to "+p.host.target.String()+" alone", http.StatusMethodNotAllowed)
	case p.host != nil:
		// The connection says which host is meant, whatever the request claims.
		k.serveURL(w, p.host.address(r))
	case r.Method == http.MethodConnect:
		k.serveConnect(w, r, p.client)
	case r.URL.IsAbs() && r.URL.Hostname() != wire.RelayHost:
		if h := k.access.Load().hosts.of(r.URL); h != nil {
			r = h.address(r)
		}
		k.serveURL(w, r)
	default:
		k.serveOwn(w, r)
	}
}

// address returns a copy of the request whose URL is on this host.
func (h *host) address(r *http.Request) *http.Request {
	r, u := r.WithContext(r.Context()), *r.URL
	u.Scheme, u.Opaque, u.User = h.scheme, "", nil
	u.Host = strings.TrimSuffix(h.target.String(), map[string]string{"http": ":80", "https": ":443"}[h.scheme])
	r.URL = &u
	return r
}

func (k *Keeper) serveConnect(w http.ResponseWriter, r *http.Request, c *client) {
	target, err := outbound.TargetOf(r.URL)
	isGit := strings.HasPrefix(r.UserAgent(), "git/")
	a := k.access.Load()
	switch h := a.hosts[target.Canonical()]; {
	case h != nil && c.realURLs:
		// Over HTTP/2, a large push stalls now and then in some releases of curl, such as 7.88.
		k.terminate(w, c, h, h.services != nil && !isGit)
	case err == nil && isGit && !a.rules.Lists(target):
		// The repository's path is inside TLS, which the keeper can't end for this host.
		k.refuseRepository(w, "https://"+strings.TrimSuffix(target.String(), ":443")+"/PATH")
	default:
		k.egress.Serve(w, r, nil)
	}
}

// serveURL answers a request with an absolute URL.
func (k *Keeper) serveURL(w http.ResponseWriter, r *http.Request) {
	repo, name, endpoint := k.routes.find(r.URL.Scheme + "://" + r.URL.Host + r.URL.EscapedPath())
	if repo != nil {
		k.serveGit(w, r, repo, endpoint)
		return
	}
	a := k.access.Load()
	target, _ := outbound.TargetOf(r.URL)
	h, listed := a.hosts.of(r.URL), a.rules.Lists(target)
	switch {
	case h != nil && k.serveHost(w, r, a, h):
	case !listed && endpoint != "":
		k.refuseRepository(w, name)
	case h != nil:
		k.refuseRequest(w, r, a, h)
	default:
		k.egress.Serve(w, r, nil)
	}
}

// serveHost passes on a request to one of the keeper's hosts, and reports whether anything allows it.
func (k *Keeper) serveHost(w http.ResponseWriter, r *http.Request, a *access, h *host) bool {
	for _, s := range h.services {
		if s.Covers(r) {
			r, cancel := k.while(r, func(a *access) bool { return slices.Contains(a.services, s) })
			defer cancel()
			s.ServeHTTP(w, r)
			return true
		}
	}
	listed := a.rules.Lists(h.target)
	if !listed {
		if r = asRead(r, h); r == nil || !a.readable[h.target] {
			return false
		}
	}
	r, cancel := k.while(r, func(a *access) bool { return a.rules.Lists(h.target) || !listed && a.readable[h.target] })
	defer cancel()
	k.egress.Serve(w, r, h.trusted.HTTP2)
	return true
}

// refuseRequest refuses a request to one of the keeper's hosts that no repository or service covers.
func (k *Keeper) refuseRequest(w http.ResponseWriter, r *http.Request, a *access, h *host) {
	request := fmt.Sprintf("%.20s %s://%s%.500s", r.Method, r.URL.Scheme, r.URL.Host, r.URL.EscapedPath())
	if h.isForgeAPI(r) {
		k.refuseForgeCall(w, request)
		return
	}
	refusal := a.rules.Unlisted(h.target)
	refusal.Reason = "no repository or service of the policy covers it, and " + refusal.Reason
	k.journal.Note(audit.Record{
		Kind: audit.Request, Outcome: audit.Refused, Target: request,
		Rule: refusal.Rule, Detail: refusal.Reason, Allow: refusal.Allow,
	})
	http.Error(w, oneline.Text("deny-gate: refused "+request+": "+refusal.Error()), http.StatusForbidden)
}

// noteLookup logs a name that the entrypoint refused to resolve. A lookup tells no port.
func (k *Keeper) noteLookup(name string) {
	refusal := k.access.Load().rules.Unlisted(outbound.Target{Host: name, Port: 443})
	k.journal.Note(audit.Record{
		Kind: audit.Connect, Outcome: audit.Refused, Target: name, Rule: refusal.Rule,
		Detail: "a client looked up this name, which is not in egress.allow",
		Allow:  strings.Replace(refusal.Allow, `:443"`, `:PORT"`, 1),
	})
}

// serveOwn answers a request for the relay's own address.
func (k *Keeper) serveOwn(w http.ResponseWriter, r *http.Request) {
	if path, found := strings.CutPrefix(r.URL.EscapedPath(), wire.SSHPath); found {
		k.serveSSH(w, r, path)
	} else if name, found := strings.CutPrefix(r.URL.Path, wire.LookupPath); found {
		k.noteLookup(name)
	} else if r.URL.Path == wire.RulesPath {
		_, _ = io.WriteString(w, k.access.Load().briefing)
	} else if r.URL.Path == wire.AskPath {
		k.serveAsk(w, r)
	} else if strings.HasPrefix(r.URL.Path, message.Path) {
		k.serveForge(w, r)
	} else if original, found := k.routes.original(r.URL); found {
		k.serveRewritten(w, r, original)
	} else {
		http.Error(w, "deny-gate: this is the keeper, which serves the policy's repositories and acts as a proxy", http.StatusNotFound)
	}
}
