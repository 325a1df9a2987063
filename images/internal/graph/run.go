package graph

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/moby/buildkit/client/llb"

	"github.com/imgtool/imgtool/images/internal/spec"
)

const hostCAFile = "/run/imgtool/host-ca.pem"

// run adds one run step.
func (g *Graph) run(stage spec.Stage, index int) {
	step, key := stage.Run[index], "run."+strconv.Itoa(index)
	env, user := g.stepEnv(stage), cmp.Or(step.User, "0:0")
	options := []llb.RunOption{
		llb.Args([]string{"bash", "-e", "-o", "pipefail", "-c", step.Command}),
		llb.User(user), llb.Dir(cmp.Or(step.WorkDir, "/")), llb.WithProxy(g.in.Proxy),
	}
	if g.in.HostCA && !stage.BuiltIn && len(g.in.Spec.Certificates) == 0 {
		options = append(options, llb.AddSecret(hostCAFile, llb.SecretID(HostCASecret), llb.SecretFileOpt(0, 0, 0o444)))
		for _, name := range []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"} {
			env[name] = cmp.Or(env[name], hostCAFile)
		}
	}
	for _, path := range step.Caches {
		options = append(options, g.cacheMount(user, path))
	}
	for i, secret := range step.Secrets {
		options = append(options, g.secret(fmt.Sprintf("%s/%d/%d", stage.Name, index, i), secret))
	}
	options = append(options, g.layer(stage, fmt.Sprintf("run %d: %s", index+1, summary(step.Command)), func(log string) error {
		return stage.Errorf(key, "this step failed: %s; its output is above", LastLine(log))
	}))
	g.State = g.State.Run(append(env.options(), options...)...).Root()
}

func (g *Graph) stepEnv(stage spec.Stage) environment {
	env := maps.Clone(g.env)
	env["DEBIAN_FRONTEND"] = "noninteractive"
	env["SOURCE_DATE_EPOCH"] = "0"
	if !stage.BuiltIn {
		env["SOURCE_DATE_EPOCH"] = strconv.FormatInt(g.in.Epoch.Unix(), 10)
	}
	return env
}

// cacheMount returns a persistent cache folder for a step. Each user has a separate one. Its mode
// is 0777 because a user's name can be resolved to an ID only inside the step.
func (g *Graph) cacheMount(user, path string) llb.RunOption {
	id := "imgtool/" + g.in.Platform.Architecture + "/" + user + path
	open := llb.Scratch().File(llb.Mkdir("/cache", 0o777), llb.WithCustomName("[internal] empty cache"))
	return llb.AddMount(path, open, llb.SourcePath("/cache"), llb.AsPersistentCacheDir(id, llb.CacheMountLocked))
}

func (g *Graph) secret(id string, secret spec.Secret) llb.RunOption {
	g.Secrets[id] = secret
	if secret.To == "" {
		return llb.AddSecretWithDest(id, nil, llb.SecretAsEnvName(secret.Env))
	}
	return llb.AddSecret(secret.To, llb.SecretID(id), llb.SecretFileOpt(0, 0, 0o444))
}

// summary is the first line of a command, cut to fit a line of the progress display.
func summary(command string) string {
	line, _, more := strings.Cut(strings.TrimSpace(command), "\n")
	line = strings.TrimPrefix(line, "# ")
	short := fmt.Sprintf("%.72s", line)
	if more || short != line {
		short += " ..."
	}
	return short
}
