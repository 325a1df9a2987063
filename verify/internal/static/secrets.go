package static

import (
	"path"
	"regexp"
	"strings"

	"github.com/imgtool/imgtool/verify/internal/check"
)

// credentialKind is a file in which some program keeps a credential.
type credentialKind struct {
	// pattern matches the file's name, with as many folders above it as the pattern has.
	pattern string
	// secret matches contents that are a credential and not just settings. It is nil if the file is
	// always a credential.
	secret *regexp.Regexp
}

const urlWithPassword = `[a-z][a-z0-9+.-]*://[^/\s:@]*:[^/\s@$]+@`

var (
	privateKey = regexp.MustCompile(`PRIVATE KEY|PuTTY-User-Key-File`)
	signingKey = regexp.MustCompile(`BEGIN ENCRYPTED (SIGSTORE|COSIGN) PRIVATE KEY`)
	gitSecret  = regexp.MustCompile(urlWithPassword + `|https?://[^/\s:@$]{20,}@|(?i:extraheader\s*=\s*"?authorization)`)
	inURL      = regexp.MustCompile(urlWithPassword)

	credentialKinds = []credentialKind{
		{".ssh/id_*", nil}, {".ssh/*", privateKey}, {"id_rsa", privateKey}, {"id_ecdsa", privateKey}, {"id_ed25519", privateKey},
		{"ssh/ssh_host_*_key", nil}, {"ssl/private/*", privateKey}, {".gnupg/secring.gpg", nil}, {"private-keys-v1.d/*.key", nil},
		{".git-credentials", nil}, {".config/git/credentials", nil}, {".git/config", gitSecret}, {".gitconfig", gitSecret}, {"etc/gitconfig", gitSecret},
		{".netrc", nil}, {"_netrc", nil}, {".pgpass", nil}, {".vault-token", nil}, {"apt/auth.conf", nil}, {"apt/auth.conf.d/*", nil},
		{"gh/hosts.yml", regexp.MustCompile(`token`)}, {"glab-cli/config.yml", regexp.MustCompile(`token:[ \t]*\S`)},
		{".aws/credentials", nil}, {".azure/msal_token_cache.*", nil}, {".azure/accessTokens.json", nil},
		{"gcloud/credentials.db", nil}, {"application_default_credentials.json", nil},
		{".kube/config", regexp.MustCompile(`token|client-key|password`)}, {"serviceaccount/token", nil},
		{".docker/config.json", regexp.MustCompile(`"(auth|password|identitytoken)"\s*:\s*"[^"]`)}, {".dockercfg", nil}, {"containers/auth.json", nil},
		{".npmrc", regexp.MustCompile(`(?m)^[^#;\n]*_(authToken|auth|password)[ \t]*=[ \t]*"?[^$\s"]`)}, {".yarnrc.yml", regexp.MustCompile(`npmAuth\w+:\s*"?[^$\s"]`)},
		{".pypirc", regexp.MustCompile(`password\s*[=:]`)}, {"pip.conf", inURL}, {".cargo/credentials*", nil}, {".gem/credentials", nil},
		{".m2/settings.xml", regexp.MustCompile(`<password>[^$<]`)}, {"credentials.tfrc.json", nil}, {"huggingface/token", nil},
		{".claude/.credentials.json", nil}, {".codex/auth.json", nil},
		{".env", secretSetting}, {".env.local", secretSetting}, {".env.production", secretSetting},
		{"*.key", signingKey},
	}
)

// credentialKindOf returns the kind that a file's name matches, or nil. It runs for every file of
// an image, so it compares plain text before any pattern.
func credentialKindOf(name string) *credentialKind {
	for i, kind := range credentialKinds {
		fixed, _, isGlob := strings.Cut(kind.pattern, "*")
		if !isGlob && !strings.HasSuffix(name, fixed) || isGlob && (!strings.Contains(name, fixed) || strings.HasSuffix(name, ".pub")) {
			continue
		}
		start := len(name)
		for range strings.Count(kind.pattern, "/") + 1 {
			start = max(strings.LastIndexByte(name[:start], '/'), 0)
		}
		if matches, _ := path.Match(kind.pattern, name[start+1:]); matches {
			return &credentialKinds[i]
		}
	}
	return nil
}

func credentialFiles(img *Image) []check.Result {
	const remedy = "revoke the credential, and rebuild with a secret mount so that no layer holds it"
	var found []check.Result
	for i, layer := range img.tree.Layers {
		for _, e := range layer.Entries {
			kind := credentialKindOf(e.Name)
			if kind == nil || !e.IsFile() || e.Size == 0 {
				continue
			}
			// A file too large to keep counts by its name, unless that says as little as *.key does.
			if text, kept := e.Kept(); (kept || kind.secret == signingKey) && kind.secret != nil && !kind.secret.MatchString(text) {
				continue
			}
			state := ""
			if f := img.tree.Resolve(e.Name).File; f == nil || f.Layer != i+1 {
				state = ", and a later layer only hides it"
			}
			found = append(found, img.at(e.Name, i+1, warn(remedy, "%s in layer %d is a credential file%s", e.Name, i+1, state)))
		}
	}
	return found
}

const secretName = `(?i:(?:[A-Z0-9_]*_)?(?:[A-Z]*TOKEN|[A-Z]*PASSWORD|SECRET|PASSWD|PASS|PASSPHRASE|PAT|CREDENTIALS?|AUTH|(?:API|ACCESS|SECRET|PRIVATE)_?KEY(?:_BASE)?))`

var (
	// secretSetting passes over values that are empty, a variable or a path, and over NAME==VERSION.
	secretSetting = regexp.MustCompile(`(?m)(?:^|[\s|"'-])(` + secretName + `)=["']?([^\s"'$/<=][^\s"']{2,})`)
	// plainValue is a switch, or the version of a package such as tiktoken or pass.
	plainValue  = regexp.MustCompile(`^(?:(?i:true|false|yes|off|none|null)|(?:\d:)?v?\d{1,4}(?:\.[\d*]{1,4})+(?:[-+~=._a-z][\w.+~*-]{0,24})?[;&|)\\]*)$`)
	secretValue = regexp.MustCompile(urlWithPassword + `|-----BEGIN [A-Z ]*PRIVATE KEY|(?i:authorization:\s*(?:bearer|basic|token)\s+[^\s"'$]{6,})` +
		`|\b(?:gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b|sk-[\w-]{32,}|xox[abprs]-[\w-]{10,}|npm_[A-Za-z0-9]{30,}|hf_[A-Za-z0-9]{30,}|AIza[\w-]{35})`)
)

// secretIn says what in the text looks like a secret, and never repeats the secret.
func secretIn(text string) string {
	for _, match := range secretSetting.FindAllStringSubmatch(text, -1) {
		if !plainValue.MatchString(match[2]) {
			return "a value for " + match[1]
		}
	}
	if secretValue.MatchString(text) {
		return "a token, key or password"
	}
	return ""
}

func configSecrets(img *Image) []check.Result {
	const remedy = "revoke it, and pass it at launch or as a build secret in place of ENV or ARG"
	var found []check.Result
	for _, entry := range img.config.Config.Env {
		if name, _, _ := strings.Cut(entry, "="); secretIn(entry) != "" && secretIn(name) == "" {
			found = append(found, warn(remedy, "the config's variable %s seems to hold a secret", name))
		}
	}
	layer := 0
	for i, step := range img.config.History {
		made := 0
		if !step.EmptyLayer && layer < len(img.tree.Layers) {
			layer++
			made = layer
		}
		if what := secretIn(step.CreatedBy + "\n" + step.Comment); what != "" {
			found = append(found, img.at("", made, warn(remedy, "step %d of the config's history seems to hold %s", i+1, what)))
		}
	}
	return found
}
