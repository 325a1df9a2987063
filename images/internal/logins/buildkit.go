package logins

import (
	"context"
	"strings"

	"github.com/docker/cli/cli/config/types"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/buildkit/session/auth/authprovider"
)

// ForBuildKit is an authprovider.AuthConfigProvider that gives the logins of Find. BuildKit names the
// repository only to a registry that hands out tokens, in a scope such as repository:team/app:pull.
func ForBuildKit(_ context.Context, host string, scopes []string, _ authprovider.ExpireCachedAuthCheck) (types.AuthConfig, error) {
	if host == authprovider.DockerHubRegistryHost {
		host = name.DefaultRegistry
	}
	for _, scope := range scopes {
		if parts := strings.Split(scope, ":"); len(parts) == 3 && parts[0] == "repository" {
			return Find(host + "/" + parts[1])
		}
	}
	return Find(host)
}
