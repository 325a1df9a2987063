package giturl

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"
)

// Name is what all the URLs that a forge hands out for one repository have in common.
type Name struct{ Host, Path string }

const azure = "dev.azure.com"

// webHosts holds the forges that serve ssh on a host of its own.
var webHosts = map[string]string{
	"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com", "altssh.bitbucket.org": "bitbucket.org",
	"ssh.dev.azure.com": azure, "vs-ssh.visualstudio.com": azure,
}

// Name leaves out the scheme, the user, the port, .git and the letters' case.
func (u URL) Name() Name {
	host := strings.ToLower(strings.TrimSuffix(u.Host, "."))
	host = cmp.Or(webHosts[host], host)
	path := strings.TrimPrefix(Stem(strings.ToLower(u.Path)), "/")
	if organization, found := strings.CutSuffix(host, ".visualstudio.com"); found {
		host, path = azure, organization+"/"+strings.TrimPrefix(path, "defaultcollection/")
	}
	switch {
	case host == azure && u.Scheme == "ssh":
		path = strings.TrimPrefix(path, "v3/")
		if unescaped, err := url.PathUnescape(path); err == nil {
			path = unescaped
		}
	case host == azure:
		path = strings.Replace(path, "/_git/", "/", 1)
	case u.Scheme != "ssh" && strings.Count(path, "/") == 2:
		path = strings.TrimPrefix(path, "scm/") // Bitbucket Data Center
	}
	return Name{host, path}
}

// webPrefix matches Gerrit's prefix for a login, and Bitbucket Data Center's below a path.
var webPrefix = regexp.MustCompile(`^a/|^.+/scm/`)

// NameOverSSH is Name without the start of the path that may belong to the web server alone. api is
// the forge's, if known, and tells whether the site is served below a path.
func (u URL) NameOverSSH(api string) Name {
	name := u.Name()
	if u.Scheme == "ssh" {
		return name
	}
	parsed, _ := Parse(api)
	if site, _, found := strings.Cut(parsed.Name().Path, "/api/"); found {
		name.Path = strings.TrimPrefix(name.Path, site+"/")
	} else {
		name.Path = webPrefix.ReplaceAllString(name.Path, "")
	}
	return name
}
