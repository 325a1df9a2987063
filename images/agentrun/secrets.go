package agentrun

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io/fs"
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

// tokenFiles are the files of a shared folder in which tools leave a token, as glob patterns.
var tokenFiles = []string{
	".git/config", ".git/config.worktree", ".git/modules/*/config", ".git/modules/*/*/config", "config",
	".git-credentials", ".gitconfig", ".gitmodules", ".lfsconfig", ".config/git/*", ".config/gh/hosts.yml",
	".netrc", ".npmrc", ".yarnrc.yml", ".pypirc", ".docker/config.json", ".env", ".env.*", ".envrc",
}

// exposed is a text that the agent can read.
type exposed struct {
	what string
	// readings are the text as it is, then as each encoding in it decodes.
	readings []string
}

// refuseCredentialCopies refuses a repository's credential wherever the agent could read it.
func (p *Plan) refuseCredentialCopies() error {
	if len(p.policy.Repositories) == 0 {
		return nil
	}
	all := p.exposedTexts()
	searched := map[string]bool{"": true}
	for _, repository := range p.policy.Repositories {
		// A credential that can't be read is the keeper's to report.
		credential := repository.Credential
		secret := secretfile.Clean(os.Getenv(credential.Env)) + smallFile(credential.File+credential.SSHKey)
		if searched[secret] {
			continue
		}
		searched[secret] = true
		for _, text := range all {
			if text.holds(secret) {
				return fmt.Errorf("%s holds the credential of %s; take it out, since the keeper adds the credential for git",
					text.what, repository.URL)
			}
		}
	}
	return nil
}

func (p *Plan) exposedTexts() []exposed {
	var all []exposed
	add := func(what, text string) { all = append(all, exposed{what, readings(secretfile.Clean(text))}) }
	for _, entry := range p.env {
		name, value, _ := strings.Cut(entry, "=")
		add(fmt.Sprintf("--env %q", name), value)
	}
	for _, word := range p.options.Command {
		add("the command", word)
	}
	for _, share := range p.shares.all() {
		names := []string{"."} // the share may be a file
		for _, pattern := range tokenFiles {
			matches, _ := fs.Glob(os.DirFS(share.Source), pattern) // fails only for a malformed pattern
			names = append(names, matches...)
		}
		for _, name := range names {
			name = filepath.Join(share.Source, name)
			// A link that leads out of the share leads nowhere in the container.
			if resolved, err := realPath(name); err == nil && paths.Within(resolved, share.Source) {
				add(fmt.Sprintf("the shared file %q", name), smallFile(name))
			}
		}
	}
	return all
}

func (e exposed) holds(secret string) bool {
	if len(secret) < minSecret {
		return e.readings[0] == secret
	}
	return slices.ContainsFunc(e.readings, func(text string) bool { return strings.Contains(text, secret) })
}

var (
	percentEscape   = regexp.MustCompile(`%[[:xdigit:]]{2}`)
	backslashEscape = regexp.MustCompile(`\\[[:punct:]n]`)
	// base64Run takes both alphabets, and the line ends with which base64(1) wraps its output.
	base64Run = regexp.MustCompile(`[\w+/\n-]{11,}`)
)

// readings returns a text, and the text with each encoding that tools give a token undone, two deep:
// a URL in a JSON string is encoded twice.
func readings(text string) []string {
	all := []string{text}
	for range 2 {
		for _, encoded := range all {
			for _, decode := range []func(string) string{decodePercent, decodeBackslash, decodeBase64} {
				if plain := decode(encoded); !slices.Contains(all, plain) {
					all = append(all, plain)
				}
			}
		}
	}
	return all
}

// decodePercent leaves a stray % as it is, where package url would give up on the whole text.
func decodePercent(text string) string {
	return percentEscape.ReplaceAllStringFunc(text, func(escape string) string {
		plain, _ := hex.DecodeString(escape[1:])
		return string(plain)
	})
}

func decodeBackslash(text string) string {
	return backslashEscape.ReplaceAllStringFunc(text, func(escape string) string {
		return strings.Replace(escape[1:], "n", "\n", 1)
	})
}

// decodeBase64 decodes each run from four places, since a word may stand right before the encoding.
func decodeBase64(text string) string {
	var plain []byte
	standard := strings.NewReplacer("-", "+", "_", "/", "\n", "")
	for _, run := range base64Run.FindAllString(text, -1) {
		run = standard.Replace(run)
		for start := range min(4, len(run)) {
			// After an error the bytes that were decoded are still there.
			plain, _ = base64.RawStdEncoding.AppendDecode(plain, []byte(run[start:]))
		}
	}
	return string(plain)
}

// smallFile reads no pipe: it can be read only once, and the keeper may need it.
func smallFile(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := secretfile.Read(name)
	return text
}
