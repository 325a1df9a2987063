package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/session/secrets/secretsprovider"
	"github.com/moby/buildkit/session/sshforward/sshprovider"
	"github.com/tonistiigi/go-csvvalue"
)

// SetArgs applies the values of --build-arg. A name alone takes this machine's variable, if that is
// set.
func (b *Build) SetArgs(values []string) error {
	for _, typed := range values {
		name, value, given := strings.Cut(typed, "=")
		if name == "" {
			return errors.New("--build-arg has no name; write NAME=VALUE")
		}
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			b.Args[name] = value
		}
	}
	return nil
}

// Secrets reads the secrets that the values of --secret name, by ID, and lists their files.
func Secrets(values []string) (secrets map[string][]byte, files []string, err error) {
	secrets = map[string][]byte{}
	for _, value := range values {
		source, err := parseSecret(value)
		if err != nil {
			return nil, nil, err
		}
		if source.Env == "" {
			files = append(files, source.FilePath)
		}
		if secrets[source.ID], err = readSecret(source); err != nil {
			return nil, nil, fmt.Errorf("--secret id=%s: %w", source.ID, err)
		}
	}
	return secrets, files, nil
}

func parseSecret(value string) (secretsprovider.Source, error) {
	// It quotes nothing, since a mistake here may be the secret itself.
	misspelt := errors.New("--secret names where a secret is; write id=ID,src=FILE or id=ID,env=NAME")
	var s secretsprovider.Source
	var kind string
	keys := map[string]*string{"type": &kind, "id": &s.ID, "src": &s.FilePath, "source": &s.FilePath, "env": &s.Env}
	fields, err := csvvalue.Fields(value, nil)
	if err != nil {
		return s, misspelt
	}
	for _, field := range fields {
		key, value, ok := strings.Cut(field, "=")
		into := keys[strings.ToLower(strings.TrimSpace(key))]
		if !ok || into == nil {
			return s, misspelt
		}
		*into = value
	}
	_, isVariable := os.LookupEnv(s.ID)
	switch {
	case s.ID == "" || kind != "" && kind != "env" && kind != "file":
		return s, misspelt
	case kind == "env" || kind == "" && s.FilePath == "" && isVariable:
		s.Env = cmp.Or(s.Env, s.FilePath, s.ID)
	}
	s.FilePath = cmp.Or(s.FilePath, s.ID)
	// A shell doesn't expand ~ after src=.
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(s.FilePath, "~/") {
		s.FilePath = home + s.FilePath[1:]
	}
	return s, nil
}

func readSecret(source secretsprovider.Source) ([]byte, error) {
	if source.Env != "" {
		value, set := os.LookupEnv(source.Env)
		if !set {
			return nil, errors.New("its variable is not set; export it before the build, and give only its name")
		}
		return []byte(value), nil
	}
	file, err := os.Open(source.FilePath)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	value, err := io.ReadAll(io.LimitReader(file, secretsprovider.MaxSecretSize+1))
	if len(value) > secretsprovider.MaxSecretSize {
		return nil, fmt.Errorf("%s is past BuildKit's limit of 500 KiB for a secret; split it", source.FilePath)
	}
	return value, err
}

// SSH returns the agents that the values of --ssh name, for BuildKit's session.
func SSH(values []string) ([]session.Attachable, error) {
	if len(values) == 0 {
		return nil, nil
	}
	var agents []sshprovider.AgentConfig
	for _, value := range values {
		id, paths, _ := strings.Cut(value, "=")
		agents = append(agents, sshprovider.AgentConfig{ID: id, Paths: strings.FieldsFunc(paths, func(r rune) bool { return r == ',' })})
	}
	provider, err := sshprovider.NewSSHAgentProvider(agents)
	if err != nil {
		return nil, fmt.Errorf("--ssh: %w; start an ssh-agent, or write ID=KEYFILE", err)
	}
	return []session.Attachable{provider}, nil
}
