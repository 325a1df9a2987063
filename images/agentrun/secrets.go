package agentrun

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/internal/secretmatch"
	"github.com/imgtool/imgtool/shim/secretfile"
)

// exposed is a text that the agent can read.
type exposed struct {
	what string
	// readings are the text as it is, then as each encoding in it decodes.
	readings []string
}

// needVariables reports a missing credential before an image is built or a checkout cloned.
func (p *Plan) needVariables() error {
	for _, u := range upstreams(p.policy.File) {
		if _, set := os.LookupEnv(u.credential.Env); !set && u.credential.Env != "" {
			return fmt.Errorf("%s: the credential's variable %s is not set; export it (sudo passes it on only with --preserve-env=%[2]s)",
				u.url, u.credential.Env)
		}
	}
	return nil
}

// refuseCredentialCopies refuses a credential of the policy in any of the texts.
func (p *Plan) refuseCredentialCopies(texts func() []exposed) error {
	held := upstreams(p.policy.File)
	if len(held) == 0 {
		return nil
	}
	all := texts()
	searched := map[string]bool{"": true}
	for _, u := range held {
		// A credential that can't be read is the keeper's to report.
		secret := secretfile.Clean(os.Getenv(u.credential.Env)) + smallFile(secretFile(u.credential))
		if searched[secret] {
			continue
		}
		searched[secret] = true
		for _, text := range all {
			if secretmatch.Found(secret, text.readings...) {
				return fmt.Errorf("%s holds the credential of %s; take it out, since the keeper adds the credential",
					text.what, u.url)
			}
		}
	}
	return nil
}

func commandTexts(env, command []string) (all []exposed) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		all = append(all, exposed{fmt.Sprintf("--env %q", name), readings(secretfile.Clean(value))})
	}
	for _, word := range command {
		all = append(all, exposed{"the command", readings(secretfile.Clean(word))})
	}
	return all
}

func (p *Plan) exposedTexts() []exposed {
	all := commandTexts(p.env, slices.Concat(p.options.Entrypoint, p.options.Command))
	for _, share := range p.shares.all() {
		for _, name := range within(share.Source, tokenFiles(share.Source)) {
			all = append(all, exposed{fmt.Sprintf("the shared file %q", name), readings(smallFile(name))})
		}
	}
	return all
}

// within drops the files that lead out of a share, since in the container they lead nowhere.
func within(share string, names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		resolved, err := realPath(name)
		return err != nil || !paths.Within(resolved, share)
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
