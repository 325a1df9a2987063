package policyfile

import (
	"cmp"
	"errors"
	"net/url"
	"path"
	"strings"

	"github.com/imgtool/imgtool/internal/giturl"
)

// resolveForge checks forge and api, and fills in the API's usual URL.
func (r *Repository) resolveForge(u giturl.URL) (key string, err error) {
	r.Forge = strings.ToLower(r.Forge)
	name := giturl.Stem(u.Path)
	switch {
	case r.Forge == "" && r.API == "":
		return "", nil
	case r.Forge == "":
		return "api", errors.New("api needs forge beside it: github, gitlab or gitea")
	case r.Forge == "forgejo" || r.Forge == "codeberg":
		return "forge", errors.New("write gitea, whose API Forgejo has too")
	case r.Forge != "github" && r.Forge != "gitlab" && r.Forge != "gitea":
		return "forge", errors.New("forge is github, gitlab or gitea")
	case u.Scheme == "ssh":
		return "forge", errors.New("a forge's API takes a token, not an ssh key; list the " +
			"repository's https URL with a token instead, and the agent's ssh remote will still reach it")
	case strings.Count(name, "/") < 2 || path.Clean(name) != name:
		return "url", errors.New("on a forge, a repository's URL ends in OWNER/NAME")
	}
	if r.API != "" {
		if err := checkHTTPURL(r.API); err != nil {
			return "api", err
		}
	}
	site, _ := url.Parse(r.URL) // checkURL has parsed it
	switch r.Forge {
	case "github":
		if app := r.Credential.GitHubApp; app != nil {
			r.API, app.API = cmp.Or(r.API, app.API), cmp.Or(app.API, r.API)
		}
		r.API = cmp.Or(r.API, u.GitHubAPI())
	case "gitlab":
		site.Path = "/api/v4"
	case "gitea":
		// Gitea has no nested groups, so what comes before OWNER/NAME is the site's own path.
		site.Path = path.Join(name, "../../api/v1")
	}
	r.API = strings.TrimRight(cmp.Or(r.API, site.String()), "/")
	return "", nil
}
