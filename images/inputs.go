package images

import (
	"cmp"
	"path/filepath"

	"github.com/imgtool/imgtool/images/internal/base"
)

// inputs is what an image was built from, for its provenance. It holds no secret.
type inputs struct {
	// files are the spec or devcontainer.json, then the Dockerfile, each by its base name. The first
	// is the one that the user named.
	files []resource
	// target and args are a Dockerfile's stage and build arguments.
	target string
	args   map[string]string
	// bases are the images that the build started from, for each of Image.Platforms.
	bases [][]resource
}

// resource is a file or an image. Its digest starts with sha256:.
type resource struct{ name, digest string }

func inputsOf(group []*gatedTarget) (inputs, error) {
	s := group[0].spec
	in := inputs{files: []resource{{filepath.Base(cmp.Or(s.Path, s.Name)), s.Digest}}}
	for _, t := range group {
		digest, err := t.base.Digest()
		if err != nil {
			return in, err
		}
		in.bases = append(in.bases, []resource{{cmp.Or(s.BaseAsWritten, "debian:"+base.Suite), digest.String()}})
	}
	return in, nil
}
