package keeper

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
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
func (a *access) addForge(entry policyfile.Repository, trusted *outbound.Trusted) error {
	h, err := a.hosts.add(entry.API, trusted, false)
	if err != nil || h.forgeAPI != "" {
		return err
	}
	api, _ := url.Parse(entry.API) // add has parsed it
	h.forgeAPI = cmp.Or(api.Path[:strings.LastIndex(api.Path, "/")+1], "/")
	return nil
}

func (h *host) isForgeAPI(r *http.Request) bool {
	return h.forgeAPI != "" && strings.HasPrefix(r.URL.Path, h.forgeAPI)
}

// forgePlaceholders returns the variables that get gh and glab as far as the keeper's refusal.
func (a *access) forgePlaceholders() (variables []string) {
	seen := map[*host]bool{nil: true}
	for _, entry := range a.file.Repositories {
		api, err := url.Parse(entry.API)
		if err != nil || seen[a.hosts.of(api)] || a.hosts.of(api).forgeAPI == "" {
			continue
		}
		h := a.hosts.of(api)
		seen[h] = true
		// An allowed forge would refuse the dummy, even where it asks for no token.
		if !a.rules.Lists(h.target) {
			// An agent tries gh on any forge, and gh calls only a host that it was told of.
			site, _ := url.Parse(entry.URL)
			variables = append(append(variables, forgeTokens[entry.Forge]...), "GH_ENTERPRISE_TOKEN", "GH_HOST="+site.Hostname())
		}
	}
	return variables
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
