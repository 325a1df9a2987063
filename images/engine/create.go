package engine

import (
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// createContainer makes a container whose removal precedes those of what it needs.
func (p *loaded) createContainer(ctx context.Context, l Launch, name, network string, access []string, needed []*removal) (*removal, error) {
	file, envFlags, inherited := passEnv(mergeEnv([]string{defaultPath}, p.config.Config.Env, l.Env), l.Env)
	if p.name == "docker" {
		envFlags = append(envFlags, unsetProxies(slices.Concat(p.config.Config.Env, l.Env))...)
	}
	args := []string{"create", "--name=" + name, "--network=" + network, "--pull=never", "--log-driver=none", "--stop-timeout=0", "--env-file=/dev/stdin"}
	cmd := p.command(ctx, slices.Concat(args, p.create, p.flags(l), access, envFlags, []string{p.tag}, l.Command)...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), namesProxy), inherited...)
	container, err := p.removeLater([]string{"rm", "--force", "--volumes", name}, needed...)
	if err == nil {
		err = container.make(cmd, strings.NewReader(file))
	}
	if err != nil {
		return nil, fmt.Errorf("%s could not make the container: %w", p.name, err)
	}
	return container, nil
}

// passEnv keeps the launch's values off the command line, which every user can read. Those that a
// file of variables can't hold, or in which Docker's own proxies would override them, go through
// the client's environment. The image's never do, since the client would obey them.
func passEnv(env, ofLaunch []string) (file string, flags, inherited []string) {
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		switch {
		case !slices.Contains(ofLaunch, entry):
			flags = append(flags, "--env="+entry)
		case strings.ContainsAny(entry, "\r\n") || !utf8.ValidString(entry) || len(entry) > 32<<10 || namesProxy(entry):
			flags, inherited = append(flags, "--env="+name), append(inherited, entry)
		default:
			file += entry + "\n"
		}
	}
	return file, flags, inherited
}

func (p *loaded) flags(l Launch) []string {
	flags := []string{"--hostname=" + l.Hostname}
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
