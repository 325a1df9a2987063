package logins

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/buildkit/session/auth/authprovider"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// write stores logins whose user is the file's name and whose password is the key.
func write(t *testing.T, path, user string, keys ...string) {
	auths := map[string]any{}
	for _, key := range keys {
		auths[key] = map[string]string{"auth": base64.StdEncoding.EncodeToString([]byte(user + ":" + key))}
	}
	text, err := json.Marshal(map[string]any{"auths": auths})
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, text, 0o600))
}

func TestTheFirstFileWithALoginWins(t *testing.T) {
	t.Chdir(t.TempDir())
	for variable, path := range map[string]string{"REGISTRY_AUTH_FILE": "named.json", "DOCKER_CONFIG": "docker", "XDG_RUNTIME_DIR": "run", "XDG_CONFIG_HOME": "config"} {
		t.Setenv(variable, path)
	}
	write(t, "named.json", "named", "a.example.com")
	write(t, "docker/config.json", "docker", "a.example.com", "b.example.com")
	write(t, "run/containers/auth.json", "session", "b.example.com", "c.example.com", "c.example.com/team", "d.example.com/team", podmanDefaultRegistry)
	write(t, "config/containers/auth.json", "lasting", "c.example.com", "https://e.example.com")
	for repository, want := range map[string]string{
		"a.example.com/app": "named a.example.com", "b.example.com/app": "docker b.example.com",
		"c.example.com/app": "session c.example.com", "c.example.com/team/sub/app": "session c.example.com/team",
		"d.example.com/teamwork/app": " ", "e.example.com/app": "lasting https://e.example.com",
		name.DefaultRegistry + "/library/app": "session " + podmanDefaultRegistry,
	} {
		login, err := Find(repository)
		require.NoError(t, err)
		assert.Equal(t, want, login.Username+" "+login.Password, repository)
	}

	login, err := ForBuildKit(t.Context(), "d.example.com", []string{"repository:team/app:pull"}, nil)
	require.NoError(t, err)
	assert.Equal(t, "session", login.Username)

	write(t, "docker/config.json", "docker", authn.DefaultAuthKey)
	login, err = ForBuildKit(t.Context(), authprovider.DockerHubRegistryHost, nil, nil)
	require.NoError(t, err)
	assert.Equal(t, "docker", login.Username)

	require.NoError(t, os.WriteFile("named.json", []byte("{"), 0o600))
	_, err = Find("b.example.com")
	assert.ErrorContains(t, err, "named.json")
}
