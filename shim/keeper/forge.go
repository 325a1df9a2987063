package keeper

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/service"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// forgeTokens are the variables without which a forge's own command stops before it has sent
// anything, and so before the keeper could name the command to use.
var forgeTokens = map[string][]string{"github": {"GH_TOKEN"}, "gitlab": {"GITLAB_TOKEN"}}

// serveForge answers deny-gate pr and deny-gate issue.
func (k *Keeper) serveForge(w http.ResponseWriter, r *http.Request) {
	server := forge.Server{Journal: k.journal, Find: func(url string) *forge.Repository {
		if repo := k.routes.lookUp(url); repo != nil {
			return repo.forge
		}
		return nil
	}}
	server.ServeHTTP(w, r)
}

// addForge makes the keeper answer for the host of a repository's API.
func (k *Keeper) addForge(entry policyfile.Repository, trusted *outbound.Trusted) error {
	h, err := k.hosts.add(entry.API, trusted, false)
	if err != nil || h.forgeAPI != "" {
		return err
	}
	api, _ := url.Parse(entry.API) // add has parsed it
	h.forgeAPI = cmp.Or(api.Path[:strings.LastIndex(api.Path, "/")+1], "/")
	// An allowed forge would refuse the dummy, even where it asks for no token.
	if !k.rules.Lists(h.target) {
		k.placeholders = append(k.placeholders, forgeTokens[entry.Forge]...)
		// An agent tries gh on any forge, and gh calls only a host that it was told of.
		site, _ := url.Parse(entry.URL)
		k.placeholders = append(k.placeholders, "GH_ENTERPRISE_TOKEN", "GH_HOST="+site.Hostname())
	}
	return nil
}

// refuseForgeCall refuses a direct call of a forge's API, in the form that gh, glab and tea show.
func (k *Keeper) refuseForgeCall(w http.ResponseWriter, request string) {
	const (
		rule   = "forge-api"
		reason = "the forge's API is closed; instead, use deny-gate pr create, view, checks, comment or edit, " +
			"or deny-gate issue view"
	)
	k.journal.Note(audit.Record{Kind: audit.Request, Outcome: audit.Refused, Target: request, Rule: rule, Detail: reason})
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusForbidden)
	_ = json.NewEncoder(w).Encode(map[string]string{"message": "deny-gate: " + reason + " [rule " + rule + "]"})
}

// warnOfOpenForges warns of each way to a repository's forge on which the git rules don't apply.
func (k *Keeper) warnOfOpenForges(entries []policyfile.Repository) {
	warned := map[string]bool{}
	warn := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !warned[text] {
			warned[text] = true
			k.journal.Warn(text)
		}
	}
	for i, r := range k.routes.all {
		web, api := r.address.Name().Host, entries[i].API
		switch {
		case api != "":
		case web == "github.com":
			api = r.address.GitHubAPI()
		case r.address.Scheme == "ssh":
			api = "https://" + web + "/api/v"
		default:
			// The APIs of GitHub, GitLab and Gitea all start so.
			api = r.address.Scheme + "://" + r.address.HostPort() + "/api/v"
		}
		own, _ := outbound.TargetOf(&url.URL{Host: r.address.HostPort()})
		apiURL, _ := url.Parse(api)
		apiTarget, _ := outbound.TargetOf(apiURL)
		for _, target := range []outbound.Target{own, apiTarget, {Host: web, Port: 443}, {Host: web, Port: 22}} {
			if k.rules.Lists(target) {
				warn("egress.allow opens the forge at %s, where an agent with a token or key of its own can merge "+
					"to main; a listed repository needs no such entry", target)
			}
		}
		overlaps := func(s *service.Service) bool {
			return strings.HasPrefix(s.Path, apiURL.Path) || strings.HasPrefix(apiURL.Path, s.Path)
		}
		if h := k.hosts[apiTarget.Canonical()]; h != nil && slices.ContainsFunc(h.services, overlaps) {
			warn("a service gives the agent the forge's API at %s, and all that its credential may do there", apiTarget)
		}
	}
}
