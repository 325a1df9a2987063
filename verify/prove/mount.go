package prove

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// mountGate writes the gate's files below dir, and returns the launch that mounts them as the
// manual's docker run line does.
func mountGate(image v1.Image, gateLayer v1.Layer, custom *policy.Policy, dir string) (engine.Launch, error) {
	p := policy.Default()
	if custom != nil {
		p = *custom
	}
	l, err := gatedLaunch(image, gateLayer, p)
	if err != nil {
		return l, err
	}
	err = layers.ExtractGate(gateLayer, dir)
	for _, name := range []string{gate.Dir, gate.Profile} {
		l.Mounts = append(l.Mounts, engine.Mount{Source: filepath.Join(dir, name), Target: name, ReadOnly: true})
	}
	if custom != nil {
		err = errors.Join(err, mountPolicy(&l, p, dir))
	}
	// An image that was not built for the gate has no workspace.
	if workspace := firstWorkspace(p); workspace != "" {
		err = errors.Join(err, mountWorkspace(&l, workspace, dir))
	}
	return l, err
}

// mountPolicy writes the policy below dir and mounts it. Its mode ignores the umask, because the
// container's user is not the caller.
func mountPolicy(l *engine.Launch, p policy.Policy, dir string) error {
	file := filepath.Join(dir, "policy.json")
	l.Mounts = append(l.Mounts, engine.Mount{Source: file, Target: gate.PolicyFile, ReadOnly: true})
	return errors.Join(os.WriteFile(file, p.Encode(), 0o600), os.Chmod(file, 0o644))
}

// mountWorkspace makes a folder below dir that every user can write, and mounts it at target.
func mountWorkspace(l *engine.Launch, target, dir string) error {
	folder, err := os.MkdirTemp(dir, "workspace-")
	if err != nil {
		return err
	}
	l.Mounts = append(l.Mounts, engine.Mount{Source: folder, Target: target})
	return os.Chmod(folder, 0o777)
}

// firstWorkspace returns "" if the policy has no workspace, or if nothing can be mounted there.
func firstWorkspace(p policy.Policy) string {
	if len(p.Git.Workspaces) == 0 || path.Clean(p.Git.Workspaces[0]) == "/" {
		return ""
	}
	return path.Clean(p.Git.Workspaces[0])
}

// gatedLaunch returns the entrypoint, variables and user for a mounted gate. They come from
// layers.Inject, so that a mounted gate and a baked one can't drift apart. An image keeps its own
// user, unless that is root.
func gatedLaunch(image v1.Image, gateLayer v1.Layer, p policy.Policy) (engine.Launch, error) {
	own, err := image.ConfigFile()
	if err != nil {
		return engine.Launch{}, err
	}
	baked, err := layers.Inject(image, gateLayer, p)
	if err != nil {
		return engine.Launch{}, err
	}
	file, err := baked.ConfigFile()
	if err != nil {
		return engine.Launch{}, err
	}
	l := engine.Launch{Entrypoint: file.Config.Entrypoint}
	l.Env = slices.DeleteFunc(slices.Clone(file.Config.Env), func(entry string) bool { return slices.Contains(own.Config.Env, entry) })
	if user, _, _ := strings.Cut(own.Config.User, ":"); user == "" || user == "0" || user == "root" {
		l.User = file.Config.User
	}
	return l, nil
}
