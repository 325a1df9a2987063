package keeper

import (
	"compress/gzip"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
	"github.com/imgtool/imgtool/shim/keeper/internal/fetch"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/oneline"
)

// route dispatches a request, which is one of three kinds: git at a rewritten URL, git at its own
// URL through the proxy, or egress.
func (k *Keeper) route(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect {
		k.egress.ServeHTTP(w, r)
		return
	}
	if r.URL.IsAbs() && r.URL.Hostname() != wire.RelayHost {
		if repo, _, endpoint := k.routes.find(r.URL.Scheme + "://" + r.URL.Host + r.URL.EscapedPath()); repo != nil {
			k.serveGit(w, r, repo, endpoint)
		} else {
			k.egress.ServeHTTP(w, r)
		}
		return
	}
	if k.serveForge(w, r) {
		return
	}
	original, found := k.routes.original(r.URL)
	if !found {
		http.Error(w, "deny-gate: this is the keeper, which serves the policy's repositories and acts as a proxy", http.StatusNotFound)
		return
	}
	if repo, name, endpoint := k.routes.find(original); repo != nil {
		k.serveGit(w, r, repo, endpoint)
	} else {
		k.serveUnlisted(w, r, original, name)
	}
}

// serveUnlisted answers a request for a repository that the policy doesn't list. If egress.allow
// lists the host, it redirects to the original URL, which the client then reaches as ordinary
// egress, with no credential. Otherwise it refuses.
func (k *Keeper) serveUnlisted(w http.ResponseWriter, r *http.Request, original, name string) {
	if u, err := url.Parse(original); err == nil && (u.Scheme == "https" || u.Scheme == "http") {
		if target, err := outbound.TargetOf(u); err == nil && k.rules.Lists(target) {
			u.RawQuery = r.URL.RawQuery
			w.Header().Set("Location", u.String())
			w.WriteHeader(http.StatusTemporaryRedirect)
			return
		}
	}
	const reason = "not among the policy's repositories"
	name = fmt.Sprintf("%.500s", toolgap.Redact([]string{name})[0])
	k.journal.Note(audit.Record{Kind: audit.Fetch, Outcome: audit.Refused, Target: name, Detail: reason})
	http.Error(w, "deny-gate: "+oneline.Text(name)+" is "+reason, http.StatusForbidden)
}

func (k *Keeper) serveGit(w http.ResponseWriter, r *http.Request, repo *repository, endpoint string) {
	if r.Header.Get("Content-Encoding") == "gzip" {
		body, err := gzip.NewReader(r.Body)
		if err != nil {
			http.Error(w, "deny-gate: unpacking the request: "+err.Error(), http.StatusBadRequest)
			return
		}
		r.Body = body
	}
	if path, found := strings.CutPrefix(endpoint, "info/lfs/"); found {
		repo.lfs.Serve(w, r, "http://"+r.Host+strings.TrimSuffix(r.URL.EscapedPath(), path), path)
		return
	}
	service := ""
	if r.Method == http.MethodPost {
		service = endpoint
	} else if r.Method == http.MethodGet && endpoint == "info/refs" {
		service = r.URL.Query().Get("service")
	}
	switch service {
	case remote.ReceivePack:
		repo.pushes.ServeHTTP(w, r)
	case remote.UploadPack:
		k.serveFetch(w, r, repo.upstream)
	default:
		http.Error(w, "deny-gate: the keeper serves only fetches, pushes and LFS, over git's smart HTTP", http.StatusForbidden)
	}
}

func (k *Keeper) serveFetch(w http.ResponseWriter, r *http.Request, upstream *remote.Remote) {
	record := audit.Record{Kind: audit.Fetch, Outcome: audit.Allowed, Target: upstream.URL}
	if err := k.journal.Record(record); err != nil {
		http.Error(w, upstream.ErrorText(err), http.StatusServiceUnavailable)
		return
	}
	if err := fetch.Serve(w, r, upstream); err != nil && r.Context().Err() == nil {
		record.Outcome, record.Detail = audit.Failed, err.Error()
		k.journal.Note(record)
	}
}
