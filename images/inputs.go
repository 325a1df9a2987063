package images

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/images/internal/base"
)

// inputs is what an image was built from, for its provenance. It holds no secret.
type inputs struct {
	// files are the spec or devcontainer.json, then the Dockerfile, each by its base name. The first
	// is the one that the user named.
	files []resource
	// target is a Dockerfile's stage, and args name its build arguments, whose values may be secrets.
	target string
	args   []string
	// bases are the images that the build started from, for each of Image.Platforms.
	bases [][]resource
}

// resource is a file or an image. Its digest starts with sha256:.
type resource struct{ name, digest string }

func inputsOf(group []*gatedTarget) (inputs, error) {
	var in inputs
	s := group[0].source
	switch {
	case s.spec != nil:
		in.files = []resource{{filepath.Base(cmp.Or(s.path, s.name)), s.spec.Digest}}
	case s.container != nil:
		in.files = []resource{{filepath.Base(s.path), s.container.Digest}}
	}
	if d := s.dockerfile; d != nil {
		in.target, in.args = d.Target, slices.Sorted(maps.Keys(d.Args))
		if d.Digest != "" { // a dev container that names an image has no such file
			in.files = append(in.files, resource{filepath.Base(d.Path), d.Digest})
		}
	}
	for _, t := range group {
		bases, err := t.bases()
		if err != nil {
			return in, err
		}
		in.bases = append(in.bases, bases)
	}
	return in, nil
}

func (t *target) bases() ([]resource, error) {
	if t.dockerfile == nil {
		digest, err := t.base.Digest()
		return []resource{{cmp.Or(t.spec.BaseAsWritten, "debian:"+base.Suite), digest.String()}}, err
	}
	var bases []resource
	for _, image := range t.pulled {
		name, digest, _ := strings.Cut(image, "@")
		bases = append(bases, resource{name, digest})
	}
	return bases, nil
}
