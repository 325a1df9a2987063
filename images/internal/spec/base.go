package spec

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/imgtool/imgtool/images/internal/dockerfile"
	"github.com/imgtool/imgtool/images/internal/imageref"
)

// baseEntry is the value of base: an image, a Dockerfile, or a map that says how to build one.
type baseEntry struct {
	Dockerfile string            `yaml:"dockerfile"`
	Context    string            `yaml:"context"`
	Target     string            `yaml:"target"`
	Args       map[string]string `yaml:"args"`

	name  string
	isMap bool
}

func (e *baseEntry) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		e.name = node.Value
		return nil
	}
	if e.isMap = node.Kind == yaml.MappingNode; !e.isMap {
		return fmt.Errorf("line %d: base: write one image or Dockerfile, not a list", node.Line)
	}
	type longForm baseEntry
	return node.Decode((*longForm)(e))
}

// SetBase replaces the base with an image or a Dockerfile, as --base names it.
func (s *Spec) SetBase(name string) error { return s.setBase(name, name, name) }

// setBase takes a base as it was written, and what that means as an image and as a path.
func (s *Spec) setBase(written, image, path string) (err error) {
	s.Base, s.BaseAsWritten, s.Dockerfile = image, written, nil
	// A registry's image or a layout may be called dockerfile too.
	_, statErr := os.Stat(path)
	isMissing := statErr != nil && !strings.Contains(written, ":") && (strings.HasPrefix(written, ".") || !imageref.HasHost(written))
	if dockerfile.IsName(path) && (isFile(path) || isMissing) {
		s.Dockerfile, err = dockerfile.Read(path, "")
	}
	return err
}

func (s *Spec) addBase(src *source) (err error) {
	switch entry := src.Base; {
	case entry.name != "":
		err = s.setBase(entry.name, src.image(entry.name), src.local(entry.name))
	case !entry.isMap:
	case entry.Dockerfile == "":
		return src.Errorf("base", "this map names no Dockerfile; add dockerfile: followed by its path")
	default:
		path := src.local(entry.Dockerfile)
		s.Base, s.BaseAsWritten = path, entry.Dockerfile
		if s.Dockerfile, err = dockerfile.Read(path, src.local(cmp.Or(entry.Context, filepath.Dir(entry.Dockerfile)))); err == nil {
			s.Dockerfile.Target = entry.Target
			maps.Copy(s.Dockerfile.Args, entry.Args)
		}
	}
	if err != nil {
		return src.Errorf("base", "%w; paths are relative to the spec's folder", err)
	}
	return nil
}

// image makes a relative path in an image's name relative to the spec.
func (src *source) image(name string) string {
	transport, rest, _ := strings.Cut(name, ":")
	if slices.Contains([]string{"oci", "oci-archive", "docker-archive"}, transport) && rest != "" {
		return transport + ":" + src.local(rest)
	}
	if _, err := os.Stat(src.local(transport)); err == nil && !strings.HasPrefix(rest, "//") || strings.HasPrefix(name, ".") {
		if path, err := filepath.Abs(src.local(name)); err == nil {
			return path
		}
	}
	return name
}
