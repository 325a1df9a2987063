package policyfile

import (
	"errors"
	"os"
	"slices"
	"strings"
)

// Credential says where the keeper finds a secret. At most one source is set.
type Credential struct {
	File      string     `yaml:"file,omitempty"`
	Env       string     `yaml:"env,omitempty"`
	SSHKey    string     `yaml:"ssh_key,omitempty"`
	Command   *Command   `yaml:"command,omitempty"`
	GitHubApp *GitHubApp `yaml:"github_app,omitempty"`
	// Username goes with a password, as HTTP's Basic scheme, or with an ssh key.
	Username string `yaml:"username,omitempty"`
	// Scheme is basic or bearer. The default is basic for a repository or with a Username, and
	// otherwise bearer.
	Scheme string `yaml:"scheme,omitempty"`
}

// Command is a program and its arguments. It prints the secret. Once loaded, a word that starts
// with ./, ../ or ~/ is an absolute path, and so is a program with a slash in its name.
type Command []string

// GitHubApp is a GitHub App whose installation tokens are the secret.
type GitHubApp struct {
	// ID is the App's ID or its client ID.
	ID string `yaml:"id,omitempty"`
	// Key is the file with the App's private key.
	Key string `yaml:"key,omitempty"`
	// Installation is the installation's ID. For a repository the keeper can look it up.
	Installation string `yaml:"installation,omitempty"`
	// API is GitHub's API, if it is not where the repository's or service's URL suggests.
	API string `yaml:"api,omitempty"`
}

// sources counts the places that the secret is said to come from.
func (c *Credential) sources() (n int) {
	for _, set := range []bool{c.File != "", c.Env != "", c.SSHKey != "", c.Command != nil, c.GitHubApp != nil} {
		if set {
			n++
		}
	}
	return n
}

// resolve checks the credential and makes its paths absolute.
func (c *Credential) resolve(folder string, ssh bool) error {
	c.Scheme = strings.ToLower(c.Scheme)
	switch {
	case c.sources() > 1:
		return errors.New("give only one of file, env, command, github_app and ssh_key")
	case ssh && (c.sources() > 0 && c.SSHKey == "" || c.Scheme != ""):
		return errors.New("an ssh URL takes ssh_key; the other keys are for an HTTP password or token")
	case !ssh && c.SSHKey != "":
		return errors.New("an HTTP URL takes file, env, command or github_app; ssh_key needs an ssh URL")
	case strings.ContainsAny(c.Env, "$={} "):
		return errors.New("env takes the variable's name alone, such as GIT_TOKEN")
	case isPastedToken(c.Env):
		return errors.New("env looks like a token, and no variable has that name; " +
			"export the token in a variable such as GIT_TOKEN, and write that name here")
	case c.Scheme != "" && c.Scheme != "basic" && c.Scheme != "bearer":
		return errors.New("scheme is basic or bearer")
	case c.Scheme != "" && c.sources() == 0:
		return errors.New("scheme needs a token to send; add file, env, command or github_app")
	case c.Scheme == "bearer" && c.Username != "":
		return errors.New("the bearer scheme has no username; remove one of the two")
	case c.Command != nil:
		return c.Command.resolve(folder)
	case c.GitHubApp != nil:
		return c.GitHubApp.resolve(folder)
	}
	return makeAbsolute(folder, &c.File, &c.SSHKey)
}

// isPastedToken reports whether a variable's name is rather its value, which the error about an
// unset variable would print. Names are short words between underscores, and tokens are not.
func isPastedToken(name string) bool {
	if _, set := os.LookupEnv(name); set || len(name) < 16 {
		return false
	}
	return !isVariableName(name) || slices.ContainsFunc(strings.Split(name, "_"), func(word string) bool {
		return len(word) >= 32 || len(word) >= 16 && strings.ContainsAny(word, "0123456789")
	})
}

func (c Command) resolve(folder string) error {
	if len(c) == 0 || c[0] == "" || len(c) == 1 && strings.Contains(c[0], " ") && !strings.Contains(c[0], "/") {
		return errors.New("command takes a program and its arguments as a list, such as [gh, auth, token]")
	}
	for i, word := range c {
		first, rest, isPath := strings.Cut(word, "/")
		if isPath && first != "" && (i == 0 || first == "." || first == ".." || first == "~") {
			// The rest stays as typed: it may be a shell's script, with a URL in it.
			start, err := absolute(folder, first+"/")
			if err != nil {
				return err
			}
			c[i] = strings.TrimSuffix(start, "/") + "/" + rest
		}
	}
	return nil
}

func (a *GitHubApp) resolve(folder string) error {
	switch {
	case a.ID == "" || a.Key == "":
		return errors.New("github_app needs the App's id, and the file with its private key as key")
	case strings.Contains(a.Key, "PRIVATE KEY"):
		return errors.New("github_app.key takes the name of the key's file, not the key")
	case strings.Trim(a.Installation, "0123456789") != "":
		return errors.New("github_app.installation is a number, the last part of the installation's URL")
	case a.API != "":
		if err := checkHTTPURL(a.API); err != nil {
			return err
		}
	}
	return makeAbsolute(folder, &a.Key)
}
