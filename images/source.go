package images

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/imgtool/imgtool/images/internal/devcontainer"
	"github.com/imgtool/imgtool/images/internal/dockerfile"
	"github.com/imgtool/imgtool/images/internal/nix"
	"github.com/imgtool/imgtool/images/internal/spec"
)

// source is what one image is built from: a spec, a Dockerfile or a dev container.
type source struct {
	name string
	// path is empty for a built-in spec.
	path      string
	spec      *spec.Spec
	container *devcontainer.Container
	// dockerfile makes the whole body, or the base of spec.
	dockerfile *dockerfile.Build
}

// readSource reads what an argument names.
func (p *Plan) readSource(arg string) (*source, error) {
	if p.options.Dockerfile.File != "" {
		return readDockerfile(p.options.Dockerfile.File, arg)
	}
	if _, err := fs.Stat(builtIn, arg+".yaml"); err != nil && arg != "" {
		arg = cmp.Or(sourceIn(arg), arg)
	}
	switch {
	case devcontainer.IsName(arg):
		c, err := devcontainer.Read(arg)
		if err != nil {
			return nil, err
		}
		return &source{name: c.Name, path: arg, container: c, dockerfile: c.Build}, nil
	case dockerfile.IsName(arg):
		return readDockerfile(arg, "")
	}
	return p.readSpec(arg)
}

// sourceIn returns the file that a folder stands for, and "" if there is none.
func sourceIn(folder string) string {
	for _, name := range []string{"devcontainer.json", "Dockerfile", "dockerfile", "Containerfile", ".devcontainer/devcontainer.json", ".devcontainer.json"} {
		path := filepath.Join(folder, name)
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			return path
		}
	}
	return ""
}

func readDockerfile(path, context string) (*source, error) {
	build, err := dockerfile.Read(path, context)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("there is no Dockerfile %q; give its path from the current folder", path)
	}
	if err != nil {
		return nil, err
	}
	return &source{name: build.Name(), path: path, dockerfile: build}, nil
}

func (p *Plan) readSpec(arg string) (*source, error) {
	s, err := spec.Load(arg, builtIn)
	if err != nil {
		return nil, err
	}
	if p.options.Base != "" {
		if err := s.SetBase(p.options.Base); err != nil {
			return nil, fmt.Errorf("--base: %w", err)
		}
	}
	if strings.Trim(s.Name, ".") == "" {
		return nil, fmt.Errorf("%s gives its image no name; call the file NAME.yaml", arg)
	}
	for _, secret := range s.Secrets() {
		p.Exclude(secret.File)
	}
	return &source{name: s.Name, path: s.Path, spec: s, dockerfile: s.Dockerfile}, cmp.Or(s.AdaptToBase(), nix.Check(s))
}

// checkLockable refuses a Dockerfile. Its steps fetch what they like and stamp their files with the
// time, so no other machine could build the base that a lock recorded.
func (s *source) checkLockable() error {
	if s.dockerfile == nil {
		return nil
	}
	return fmt.Errorf("a lock can't pin what %s builds; push that image to a registry, name it as a spec's base, and lock the spec", s.dockerfile.Path)
}
