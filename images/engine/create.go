package engine

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/imgtool/imgtool/images/engine/internal/limits"
)

// createContainer creates a container, and arranges for it to be removed before the things in
// needed.
func (p *loadedImage) createContainer(
	ctx context.Context, l Launch, name, network string, access []string, needed []*removal,
) (*removal, limited, error) {
	set, err := limits.Asked(l.Limits).On(p.machine)
	if err != nil {
		return nil, limited{}, err
	}
	file, envFlags, inherited := passEnv(mergeEnv([]string{defaultPath}, p.config.Config.Env, l.Env), l.Env)
	if p.name == "docker" {
		envFlags = append(envFlags, unsetProxies(slices.Concat(p.config.Config.Env, l.Env))...)
	}
	args := []string{
		"create", "--name=" + name, "--network=" + network,
		"--pull=never", "--log-driver=none", "--stop-timeout=0", "--env-file=/dev/stdin",
	}
	args = slices.Concat(args, p.create, p.flags(l), limitFlags(set), access, envFlags, []string{p.tag}, l.Command)
	cmd := p.command(ctx, args...)
	var id strings.Builder
	cmd.Stdout = &id
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isProxyVariable), inherited...)
	container, err := p.removeLater([]string{"rm", "--force", "--volumes", name}, needed...)
	if err == nil {
		err = container.create(cmd, strings.NewReader(file))
	}
	if err != nil {
		return nil, limited{}, fmt.Errorf("%s could not make the container: %w", p.name, err)
	}
	if err := p.checkLimits(ctx, name, l.Limits, set); err != nil {
		return nil, limited{}, errors.Join(err, container.run())
	}
	return container, limited{p.client, strings.TrimSpace(id.String()), set}, nil
}

// passEnv splits the variables into an env file, flags and the client's environment, so that the
// launch's values stay off the command line, which every user can read. A value goes through the
// client's environment if an env file can't hold it, or if Docker's own proxy settings would
// override it there. The image's values never do, since they would affect the client.
func passEnv(env, launchEnv []string) (file string, flags, inherited []string) {
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		switch {
		case !slices.Contains(launchEnv, entry):
			flags = append(flags, "--env="+entry)
		case strings.ContainsAny(entry, "\r\n") || !utf8.ValidString(entry) || len(entry) > 32<<10 || isProxyVariable(entry):
			flags, inherited = append(flags, "--env="+name), append(inherited, entry)
		default:
			file += entry + "\n"
		}
	}
	return file, flags, inherited
}

func (p *loadedImage) flags(l Launch) []string {
	flags := []string{"--hostname=" + l.Hostname}
	if l.Network == NoNetwork {
		// The entrypoint's DNS server and its listeners for allowed names need the low ports.
		flags = append(flags, "--sysctl=net.ipv4.ip_unprivileged_port_start=0")
	}
	// Podman makes a missing folder only if the image names it.
	if l.WorkDir != path.Join("/", p.config.Config.WorkingDir) {
		flags = append(flags, "--workdir="+l.WorkDir)
	}
	if l.DropCaps {
		flags = append(flags, "--cap-drop=ALL", "--security-opt=no-new-privileges")
	}
	if l.Stdin != nil {
		flags = append(flags, "--interactive")
	}
	if l.TTY {
		flags = append(flags, "--tty")
	}
	return flags
}

func mountFlag(m Mount) string {
	fields := []string{"type=bind", "source=" + m.Source, "target=" + m.Target}
	if m.ReadOnly {
		fields = append(fields, "readonly=true")
	}
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{fields}) // a Builder takes everything
	return "--mount=" + strings.TrimSuffix(line.String(), "\n")
}
