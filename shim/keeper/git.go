package keeper

import (
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
	"github.com/imgtool/imgtool/shim/keeper/internal/fetch"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/oneline"
)

// serveSSH answers the gate's ssh. path is what follows wire.SSHPath.
func (k *Keeper) serveSSH(w http.ResponseWriter, r *http.Request, path string) {
	encoded, endpoint, _ := strings.Cut(path, "/")
	name, _ := base64.RawURLEncoding.DecodeString(encoded)
	u, _ := giturl.Parse(string(name))
	target, _ := outbound.TargetOf(&url.URL{Host: u.HostPort()})
	switch repo := k.routes.lookUp(string(name)); {
	case repo != nil && endpoint == "":
		w.WriteHeader(http.StatusNoContent)
	case repo != nil:
		k.serveGit(w, r, repo, endpoint)
	case k.access.Load().rules.Lists(target) || isLoopback(u.Host):
		w.WriteHeader(http.StatusMisdirectedRequest)
	default:
		k.refuseRepository(w, string(name))
	}
}

func (k *Keeper) refuseRepository(w http.ResponseWriter, name string) {
	const reason = "not among the policy's repositories"
	name = fmt.Sprintf("%.500s", toolgap.Redact([]string{name})[0])
	allow := fmt.Sprintf("repositories: [{url: %q}]", name)
	k.journal.Note(audit.Record{Kind: audit.Fetch, Outcome: audit.Refused, Target: name, Detail: reason, Allow: allow})
	http.Error(w, oneline.Text("deny-gate: "+name+" is "+reason+"; to allow it, add to the policy: "+allow), http.StatusForbidden)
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
		origin := cmp.Or(r.URL.Scheme, "http") + "://" + cmp.Or(r.URL.Host, r.Host)
		repo.lfs.Serve(w, r, origin+strings.TrimSuffix(r.URL.EscapedPath(), path), path)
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
