package devcontainer

import (
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// reasons says, for the keys of the specification that imgtool doesn't honour, why or what to do.
var reasons = []struct{ keys, reason string }{
	{"features overrideFeatureInstallOrder", "imgtool installs no features; install what they hold in a Dockerfile"},
	{
		"initializeCommand onCreateCommand updateContentCommand postCreateCommand postStartCommand postAttachCommand waitFor",
		"imgtool runs no lifecycle commands; put the command in a Dockerfile, or have the agent run it",
	},
	{"mounts workspaceMount", "an image holds no mounts; give them to imgtool run"},
	{"forwardPorts appPort portsAttributes otherPortsAttributes", "an image publishes no ports; give them to imgtool run with -p"},
	{"runArgs init privileged capAdd securityOpt hostRequirements shutdownAction updateRemoteUserUID userEnvProbe", "imgtool run decides how the container starts"},
	{"customizations extensions settings", "these are an editor's settings"},
	{"secrets", "an image holds no secrets; name the credentials in the run's policy"},
	{"service runServices", "imgtool doesn't use Compose"},
	{"build.options build.cacheFrom", "give imgtool build such flags itself"},
	{"build dockerFile context build.context build.args build.target", "another key says what the image is"},
}

var honoured = []string{
	"name", "image", "build", "build.dockerfile", "build.context", "build.args", "build.target",
	"containerUser", "remoteUser", "containerEnv", "remoteEnv", "workspaceFolder", "overrideCommand",
}

// noteUnhonoured names each member that nothing has taken.
func (o object) noteUnhonoured() {
	for _, m := range o {
		key := m.key
		if m.key == "features" && m.value.Kind() == '{' {
			var names []string
			for _, feature := range m.object() {
				names = append(names, feature.name)
			}
			m.key += " (" + strings.Join(names, ", ") + ")"
		}
		m.note("not honoured: %s", reasonFor(key))
	}
}

func reasonFor(key string) string {
	known := slices.Clone(honoured)
	for _, row := range reasons {
		keys := strings.Fields(row.keys)
		if slices.Contains(keys, key) {
			return row.reason
		}
		known = append(known, keys...)
	}
	for _, other := range known {
		if len(key) <= len(other)+2 && levenshtein.Distance(strings.ToLower(key), strings.ToLower(other), nil) <= 2 {
			return "imgtool doesn't know this key; did you mean " + other + "?"
		}
	}
	return "imgtool doesn't know this key"
}
