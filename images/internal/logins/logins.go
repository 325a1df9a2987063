// Package logins finds the credentials that docker login and podman login have stored.
package logins

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/config/types"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

// podmanDefaultRegistry is Podman's name for name.DefaultRegistry.
var podmanDefaultRegistry = strings.TrimPrefix(name.DefaultRegistry, "index.")

// Find returns the first login for a repository, written as HOST[/PATH]: from the file in
// REGISTRY_AUTH_FILE, from Docker's config.json, or from Podman's auth.json. With none, it returns the
// zero value.
func Find(repository string) (types.AuthConfig, error) {
	home, _ := os.UserHomeDir()
	session := filepath.Join("/run/containers", strconv.Itoa(os.Getuid()), "auth.json")
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		session = filepath.Join(dir, "containers/auth.json")
	}
	lasting := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "containers/auth.json")
	for _, find := range []func(string) (types.AuthConfig, error){
		podman(os.Getenv("REGISTRY_AUTH_FILE")).find, docker, podman(session).find, podman(lasting).find,
	} {
		login, err := find(repository)
		login.ServerAddress = "" // set even where there is no login
		if err != nil || login != (types.AuthConfig{}) {
			return login, err
		}
	}
	return types.AuthConfig{}, nil
}

func docker(repository string) (types.AuthConfig, error) {
	file, err := config.Load(os.Getenv("DOCKER_CONFIG"))
	if err != nil {
		return types.AuthConfig{}, err
	}
	if login, found := file.AuthConfigs[repository]; found && strings.Contains(repository, "/") && login.Password != "" {
		return login, nil
	}
	host, _, _ := strings.Cut(repository, "/")
	if host == name.DefaultRegistry {
		host = authn.DefaultAuthKey
	}
	return file.GetAuthConfig(host)
}

// podman is the path of an auth.json.
type podman string

// find takes the login for the longest namespace that holds the repository, as Podman does.
func (p podman) find(repository string) (none types.AuthConfig, _ error) {
	stream, err := os.Open(string(p))
	// After su, XDG_RUNTIME_DIR may still be another user's, and /run/containers is root's.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return none, nil
	} else if err != nil {
		return none, err
	}
	defer stream.Close()
	file := configfile.New(string(p))
	if err := file.LoadFromReader(stream); err != nil {
		return none, fmt.Errorf("reading the logins in %s: %w", p, err)
	}
	host, _, _ := strings.Cut(repository, "/")
	oldKeys := []string{"https://" + host, "http://" + host}
	if host == name.DefaultRegistry {
		repository = podmanDefaultRegistry + strings.TrimPrefix(repository, host)
		host, oldKeys = podmanDefaultRegistry, []string{host, authn.DefaultAuthKey}
	}
	if _, found := file.CredentialHelpers[host]; found {
		return file.GetAuthConfig(host)
	}
	var keys []string
	for key := repository; key != "."; key = path.Dir(key) {
		keys = append(keys, key)
	}
	for _, key := range append(keys, oldKeys...) {
		if login, found := file.AuthConfigs[key]; found {
			return login, nil
		}
	}
	return none, nil
}

// Keychain gives go-containerregistry the logins that Find returns.
type Keychain struct{}

// Resolve implements authn.Keychain.
func (Keychain) Resolve(target authn.Resource) (authn.Authenticator, error) {
	login, err := Find(target.String())
	if err != nil || login == (types.AuthConfig{}) {
		return authn.Anonymous, err
	}
	return authn.FromConfig(authn.AuthConfig{
		Username: login.Username, Password: login.Password, Auth: login.Auth,
		IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
	}), nil
}
