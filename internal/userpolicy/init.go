package userpolicy

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/internal/agents"
	"github.com/imgtool/imgtool/internal/checkout"
	"github.com/imgtool/imgtool/internal/giturl"
)

//go:embed policy.tmpl
var templateText string

// tokenVariables are those in which each forge's own tools expect a token.
var tokenVariables = map[string]string{"": "GIT_TOKEN", "github": "GH_TOKEN", "gitlab": "GITLAB_TOKEN", "gitea": "GITEA_TOKEN"}

// Written describes a checkout's policy.
type Written struct {
	Path string
	// Existed means that the policy was there, and is unchanged. The rest is then empty.
	Existed bool
	Agent   string
	// URL is empty if the checkout has no remote on a server, and Token for one that is reached by ssh.
	URL, Forge, Token string
}

// Init writes a commented policy for the checkout that a folder lies in. agent and forge may be
// empty. It contacts no host.
func Init(ctx context.Context, folder, agent, forge string) (Written, error) {
	if _, err := agents.Find(agent); agent != "" && err != nil {
		return Written{}, err
	}
	if tokenVariables[forge] == "" {
		return Written{}, errors.New("--forge is github, gitlab or gitea")
	}
	c, found := checkout.Find(folder)
	if !found {
		return Written{}, errors.New("this folder is not in a git checkout; run imgtool init in one")
	}
	name, err := pathOf(c)
	if err == nil {
		err = refuseInside(name, c)
	}
	if err != nil {
		return Written{}, err
	}
	if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return Written{Path: name, Existed: true}, err
	}
	remotes, err := checkout.Remotes(ctx, c.Top)
	if err != nil {
		return Written{}, err
	}
	w := Written{Path: name, Agent: agent}
	for _, remote := range remotes {
		if u, err := giturl.Parse(remote.URL); err == nil && w.URL == "" {
			w.setRemote(u, forge)
		}
	}
	var text strings.Builder
	err = template.Must(template.New("").Parse(templateText)).Execute(&text, struct {
		Written
		Checkout string
	}{w, c.Top})
	if err == nil {
		err = os.MkdirAll(filepath.Dir(name), 0o700)
	}
	if err == nil {
		err = atomicwriter.WriteFile(name, []byte(text.String()), 0o600)
	}
	if err != nil {
		return w, fmt.Errorf("writing the policy: %w", err)
	}
	return w, nil
}

// setRemote takes a remote's URL without its password. A forge's API takes no ssh key, so a forge
// gets its https URL.
func (w *Written) setRemote(u giturl.URL, forge string) {
	site := u.Name().Host
	if w.Forge = forge; forge == "" {
		w.Forge = forgeAt(site)
	}
	address := url.URL{Scheme: u.Scheme, Host: strings.TrimSuffix(u.HostPort(), ":"+u.Port), Path: path.Join("/", u.Path)}
	login := strings.TrimPrefix(u.User+"@", "@") + address.Host
	if !u.HasDefaultPort() {
		address.Host = u.HostPort()
	}
	switch {
	case u.Scheme != "ssh":
		w.URL, w.Token = address.String(), tokenVariables[w.Forge]
	case w.Forge != "":
		address.Scheme, address.Host = "https", site
		w.URL, w.Token = address.String(), tokenVariables[w.Forge]
	case u.HasDefaultPort():
		w.URL = login + ":" + u.Path
	default:
		w.URL = "ssh://" + login + ":" + u.Port + address.EscapedPath()
	}
	if w.Forge == "github" && site != "github.com" {
		w.Token = "GH_ENTERPRISE_TOKEN"
	}
}

// forgeAt guesses the kind of forge from its host's name. An alias of ssh's, such as github.com-work, has
// no https URL, and gets no guess.
func forgeAt(host string) string {
	if domain := path.Ext(host); domain == "" || strings.ContainsAny(domain, "-_") {
		return ""
	}
	switch first, _, _ := strings.Cut(host, "."); first {
	case "github", "gitlab", "gitea":
		return first
	case "codeberg", "forgejo":
		return "gitea"
	}
	return ""
}
