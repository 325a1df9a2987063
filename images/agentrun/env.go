package agentrun

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// minSecret is the length below which a secret could be part of an innocent value by chance.
const minSecret = 8

func parseEnv(entries []string) ([]string, error) {
	var env []string
	for _, entry := range entries {
		name, value, given := strings.Cut(entry, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		switch {
		case name == "" || strings.ContainsAny(name, " \t\r\n"):
			return nil, errors.New("--env takes NAME or NAME=VALUE, with no space in the name")
		case slices.Contains([]string{link.EnvAddress, link.EnvToken, gate.EnvEgress, gate.EnvEgressAllow}, name):
			return nil, fmt.Errorf("--env %s: run closes egress and names the keeper itself; allow hosts under egress.allow in the policy", name)
		case !given:
			return nil, fmt.Errorf("--env %q: that variable is not set; export it, or write NAME=VALUE", name)
		}
		env = append(env, name+"="+value)
	}
	return env, nil
}

// keepSecrets refuses a variable or argument that holds a repository's credential, under any name.
func keepSecrets(repositories []policyfile.Repository, env, command []string) error {
	const remedy = "leave it out, since the keeper adds the credential for git"
	for _, repository := range repositories {
		secret := secretOf(repository.Credential)
		holds := func(text string) bool {
			return secret != "" && (strings.TrimSpace(text) == secret || len(secret) >= minSecret && strings.Contains(text, secret))
		}
		for _, entry := range env {
			if name, value, _ := strings.Cut(entry, "="); holds(value) {
				return fmt.Errorf("--env %q holds the credential of %s; %s", name, repository.URL, remedy)
			}
		}
		if slices.ContainsFunc(command, holds) {
			return fmt.Errorf("the command holds the credential of %s; %s", repository.URL, remedy)
		}
	}
	return nil
}

// secretOf leaves a credential that can't be read for the keeper to report.
func secretOf(credential policyfile.Credential) string {
	secret := os.Getenv(credential.Env)
	// A pipe can be read only once, and the keeper needs it.
	name := credential.File + credential.SSHKey
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() && info.Size() < 1<<20 {
		body, _ := os.ReadFile(name)
		secret = strings.TrimPrefix(string(body), "\ufeff")
	}
	return strings.TrimSpace(secret)
}
