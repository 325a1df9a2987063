package spec

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agext/levenshtein"

	"github.com/imgtool/imgtool/images/internal/overlay"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

// defaultParent is the built-in spec that a spec extends unless it names another.
const defaultParent = "common"

// coreSpecs are the built-in specs that others build on. Their names are reserved, and their steps
// download nothing. Any other built-in spec is built as a user's is, and yields to a file of its name.
var coreSpecs = []string{defaultParent, "sandbox", "seat"}

// document is a spec file as it is typed.
type document struct {
	Version      *int              `yaml:"version"`
	Extends      string            `yaml:"extends"`
	Base         baseEntry         `yaml:"base"`
	Certificates []string          `yaml:"ca_certificates"`
	Env          map[string]string `yaml:"env"`
	Packages     []string          `yaml:"packages"`
	Nix          []string          `yaml:"nix"`
	Files        []fileEntry       `yaml:"files"`
	Run          []stepEntry       `yaml:"run"`
	User         string            `yaml:"user"`
	Command      commandEntry      `yaml:"command"`
	Labels       map[string]string `yaml:"labels"`
	Policy       policyfile.File   `yaml:"policy"`
}

// source is one spec file that has been decoded.
type source struct {
	*yamlfile.Doc
	document
	name string
	// path is empty, and builtIn set, for a spec that imgtool carries.
	path    string
	builtIn fs.FS
}

// Load reads a spec: one of builtIn's NAME.yaml by its name, or else a file by its path.
func Load(nameOrPath string, builtIn fs.FS) (*Spec, error) {
	top, err := open(nameOrPath, "", builtIn)
	if err != nil {
		return nil, err
	}
	chain, err := extendsChain(top, builtIn)
	if err != nil {
		return nil, err
	}
	s := &Spec{Name: top.name, Path: top.path, Digest: top.Digest, Labels: map[string]string{}, Policy: policyfile.File{Policy: policy.Default()}}
	for _, src := range chain {
		if err := s.add(src); err != nil {
			return nil, err
		}
	}
	if err := s.checkSecretsNotCopied(); err != nil {
		return nil, err
	}
	return s, nil
}

// extendsChain returns a spec and all that it extends, the spec itself last.
func extendsChain(top *source, builtIn fs.FS) ([]*source, error) {
	chain := []*source{top}
	for child := top; child.builtIn == nil || child.name != defaultParent; child = chain[0] {
		parent, err := open(cmp.Or(child.Extends, defaultParent), filepath.Dir(child.path), builtIn)
		if missing, ok := errors.AsType[*missingError](err); ok {
			return nil, child.Errorf("extends", "%w", missing)
		}
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(chain, func(s *source) bool { return sameFile(s.path, parent.path) }) {
			return nil, child.Errorf("extends", "%s leads back to this file; a spec can't extend itself", child.Extends)
		}
		chain = slices.Insert(chain, 0, parent)
	}
	return chain, nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

func open(ref, dir string, builtIn fs.FS) (*source, error) {
	src := &source{name: ref, builtIn: builtIn}
	data, err := fs.ReadFile(builtIn, ref+".yaml")
	if err == nil && (slices.Contains(coreSpecs, ref) || !isFile(relativeTo(dir, ref))) {
		src.Doc, err = yamlfile.Parse("built-in "+ref+".yaml", data)
	} else {
		src.path, src.builtIn = relativeTo(dir, ref), nil
		src.name = strings.TrimSuffix(filepath.Base(src.path), filepath.Ext(src.path))
		if info, err := os.Stat(src.path); errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() {
			return nil, &missingError{src.path, builtIn}
		}
		src.Doc, err = yamlfile.Read(src.path)
	}
	if err != nil {
		return nil, err
	}
	return src, src.decode()
}

func (src *source) decode() error {
	// First, since a later version's keys would all be reported as mistakes.
	if version := src.Sub("version"); version != nil {
		var number int
		if err := version.Decode(&number); err != nil {
			return err
		}
		if number != Version {
			return src.Errorf("version", "this imgtool reads version %d of the spec format; write version: %d, or use a newer imgtool", Version, Version)
		}
	}
	if src.Sub("") == nil {
		return fmt.Errorf("%s: the spec is empty; start it with version: 1 and extends: sandbox", src.Name)
	}
	return src.Decode(&src.document)
}

func relativeTo(dir, path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// local returns the path of a file that the spec names.
func (src *source) local(path string) string { return relativeTo(filepath.Dir(src.path), path) }

type missingError struct {
	path    string
	builtIn fs.FS
}

func (e *missingError) Error() string {
	names, _ := fs.Glob(e.builtIn, "*.yaml") // the pattern is well formed
	for i := range names {
		names[i] = strings.TrimSuffix(names[i], ".yaml")
	}
	problem := fmt.Sprintf("there is no spec file %q", e.path)
	for _, ending := range []string{".yaml", ".yml"} {
		if _, err := os.Stat(e.path + ending); err == nil {
			return fmt.Sprintf("%s; did you mean %q?", problem, filepath.Base(e.path)+ending)
		}
	}
	typed := strings.ToLower(strings.TrimSuffix(filepath.Base(e.path), ".yaml"))
	for _, name := range names {
		if levenshtein.Distance(typed, name, nil) <= 2 {
			return fmt.Sprintf("%s; did you mean the built-in %q?", problem, name)
		}
	}
	return problem + "; name a YAML file, or one of the built-in " + strings.Join(names, ", ")
}

// add puts one more spec file on top of those that it extends.
func (s *Spec) add(src *source) error {
	stage, err := src.stage()
	if err != nil {
		return err
	}
	for slices.ContainsFunc(s.Stages, func(other Stage) bool { return other.Name == stage.Name }) {
		stage.Name += "+"
	}
	s.Stages = append(s.Stages, stage)
	if src.User != "" {
		s.setUser(src, "user", src.User)
	}
	if src.Command != nil {
		s.Command = src.Command
	}
	maps.Copy(s.Labels, src.Labels)
	return cmp.Or(s.addBase(src), src.checkConfig(), s.addCertificates(src), s.addPolicy(src))
}

func (s *Spec) setUser(src *source, key, user string) {
	s.User = user
	s.UserErrorf = func(format string, args ...any) error { return src.Errorf(key, format, args...) }
}

// addPolicy merges a spec's policy into the inherited one. Each key that the spec names replaces
// the inherited value, except that protected refs are only ever added.
func (s *Spec) addPolicy(src *source) error {
	doc := src.Sub("policy")
	own, err := policyfile.FromDoc(doc)
	if err != nil || doc == nil {
		return err
	}
	if s.Policy.Policy, err = overlay.Policy(s.Policy.Policy, doc); err != nil {
		return err
	}
	s.Policy.NamesRealGit = s.Policy.NamesRealGit || own.NamesRealGit
	if own.NamesUser {
		if src.User != "" && src.User != own.Launch.User {
			return src.Errorf("policy.launch.user", "the spec's user already says who runs the command; remove one of the two")
		}
		s.setUser(src, "policy.launch.user", own.Launch.User)
	}
	return nil
}
