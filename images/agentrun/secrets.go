package agentrun

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/secretfile"
)

// minSecret is the length below which a secret could be part of an innocent text by chance.
const minSecret = 8

// usualCopies are the files of a shared folder in which tools leave a token. The first is the share
// itself, which may be a file.
var usualCopies = []string{".", ".git/config", ".git-credentials", ".gitconfig", ".netrc", ".npmrc", ".env", ".envrc"}

// basicAuth matches the header that a CI job's checkout stores in .git/config.
var basicAuth = regexp.MustCompile(`(?i)basic ([a-z0-9+/]+=*)`)

// keepSecrets refuses a copy of a repository's credential, under any name.
func (p *Plan) keepSecrets() error {
	type passed struct{ what, text string }
	var all []passed
	for _, entry := range p.env {
		name, value, _ := strings.Cut(entry, "=")
		all = append(all, passed{fmt.Sprintf("--env %q", name), value})
	}
	for _, word := range p.options.Command {
		all = append(all, passed{"the command", word})
	}
	for _, share := range p.shares.all() {
		for _, name := range usualCopies {
			name = filepath.Join(share.Source, name)
			// A link that leads out of the share leads nowhere in the container.
			if resolved, err := realPath(name); err == nil && paths.Within(resolved, share.Source) {
				all = append(all, passed{fmt.Sprintf("the shared file %q", name), smallFile(name)})
			}
		}
	}
	for _, repository := range p.policy.Repositories {
		// A credential that can't be read is the keeper's to report.
		credential := repository.Credential
		secret := secretfile.Clean(os.Getenv(credential.Env)) + smallFile(credential.File+credential.SSHKey)
		if at := slices.IndexFunc(all, func(one passed) bool { return holds(secretfile.Clean(one.text), secret) }); at >= 0 {
			return fmt.Errorf("%s holds the credential of %s; take it out, since the keeper adds the credential for git", all[at].what, repository.URL)
		}
	}
	return nil
}

func holds(text, secret string) bool {
	if len(secret) < minSecret {
		return secret != "" && text == secret
	}
	return strings.Contains(text, secret) || slices.ContainsFunc(basicAuth.FindAllStringSubmatch(text, -1), func(header []string) bool {
		login, _ := base64.StdEncoding.DecodeString(header[1])
		return strings.Contains(string(login), secret)
	})
}

// smallFile reads no pipe: it can be read only once, and the keeper may need it.
func smallFile(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := secretfile.Read(name)
	return text
}
