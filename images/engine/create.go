package engine

import (
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"
)

// createContainer makes a container whose removal precedes those of what it needs.
func (p *loaded) createContainer(ctx context.Context, l Launch, name, network string, needed []*removal) (*removal, error) {
	flags, err := p.flags(l)
	if err != nil {
		return nil, err
	}
	file, envFlags, inherited := passEnv(mergeEnv([]string{defaultPath}, p.config.Config.Env, l.Env), l.Env)
	if p.name == "docker" {
		envFlags = append(envFlags, unsetProxies(slices.Concat(p.config.Config.Env, l.Env))...)
	}
	args := []string{"create", "--name=" + name, "--network=" + network, "--pull=never", "--log-driver=none", "--stop-timeout=0", "--env-file=/dev/stdin"}
	cmd := p.command(ctx, slices.Concat(args, p.create, flags, envFlags, []string{p.tag}, l.Command)...)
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

func (p *loaded) flags(l Launch) ([]string, error) {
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
	owner := []string{"--user=" + l.User}
	for _, m := range l.Mounts {
		flags = append(flags, mountFlag(m))
		if m.Own {
			var err error
			if owner, err = p.asOwner(m.Source, l.User); err != nil {
				return nil, err
			}
		}
	}
	return append(flags, owner...), nil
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

// asOwner returns the flags that give user the access of source's owner.
func (p *loaded) asOwner(source, user string) ([]string, error) {
	var owner syscall.Stat_t
	if err := syscall.Stat(source, &owner); err != nil {
		return nil, fmt.Errorf("mounting %s: %w", source, err)
	}
	uid, gid, hasGroup := strings.Cut(user, ":")
	if !hasGroup {
		gid = uid
	}
	switch {
	case p.rootless && p.name == "podman" && int(owner.Uid) == os.Geteuid():
		return []string{"--user=" + user, "--userns=keep-id:uid=" + uid + ",gid=" + gid}, nil
	case p.rootless:
		return nil, fmt.Errorf("rootless %s can't give %s to the container's user; use a folder of your own, on runc or Podman", p.name, source)
	case strconv.Itoa(int(owner.Uid)) == uid, owner.Uid == 0 && owner.Mode&0o002 != 0:
		return []string{"--user=" + user}, nil
	case owner.Uid == 0:
		return nil, fmt.Errorf("%s belongs to root, and %s can't give it to the container's user; chown it to %s, or use runc", source, p.name, user)
	}
	return []string{fmt.Sprintf("--user=%d:%d", owner.Uid, owner.Gid)}, nil
}
