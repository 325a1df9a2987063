// Package lockfile records the base and the package versions of an image, and checks a later build
// against them.
package lockfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/images/internal/dpkg"
	"github.com/imgtool/imgtool/images/internal/spec"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

// Version is the version of the lock format. Version 1 has the same fields, and means another
// default base.
const Version = 2

// Lock is one spec's lock file.
type Lock struct {
	Version   int        `json:"version"`
	Asked     Inputs     `json:"asked"`
	Platforms []Platform `json:"platforms"`

	path string
}

// Platform is what one platform's image was made of.
type Platform struct {
	Platform string `json:"platform"`
	// Base is the digest of the base's manifest.
	Base     string    `json:"base"`
	Packages []Package `json:"packages"`
	Nix      *Nix      `json:"nix,omitempty"`
}

// Package is one of an image's packages.
type Package struct {
	dpkg.Package `yaml:",inline"`
	// By is what installed it: byBase, byRun, or byPackages and a stage's name.
	By string `json:"by"`
}

// Path returns where a spec's lock lies: beside it, or in the current folder for a built-in one.
func Path(s *spec.Spec) string {
	return filepath.Join(filepath.Dir(s.Path), s.Name+".lock.json")
}

// New returns a spec's lock.
func New(s *spec.Spec, platforms []Platform) *Lock {
	return &Lock{Version, inputsOf(s), platforms, Path(s)}
}

// Write replaces the lock's file in one step.
func (l *Lock) Write() error {
	data, err := json.MarshalIndent(l, "", "  ")
	if err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(l.path, append(data, '\n'), 0o644); err != nil {
		return fmt.Errorf("writing the lock: %w", err)
	}
	return nil
}

// Read reads a lock file, whether it is stale or not.
func Read(path string) (*Lock, error) {
	doc, err := yamlfile.Read(path) // JSON is YAML, and this gives each mistake its line
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no lock %s; run imgtool lock first", path)
	}
	lock := &Lock{path: path}
	if err == nil {
		err = lock.decode(doc)
	}
	if err != nil {
		return nil, fmt.Errorf("%w (imgtool lock writes this file anew)", err)
	}
	return lock, nil
}

var word = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.+~:-]*$`)

func (l *Lock) decode(doc *yamlfile.Doc) error {
	if version := doc.Sub("version"); version == nil || version.Decode(&l.Version) != nil || l.Version < 1 || l.Version > Version {
		return doc.Errorf("version", "this imgtool reads only versions 1 to %d of the lock format", Version)
	}
	if err := doc.Decode(l); err != nil {
		return err
	}
	for i, platform := range l.Platforms {
		if _, err := v1.NewHash(platform.Base); err != nil {
			return doc.Errorf(fmt.Sprintf("platforms.%d.base", i), "%q is not a digest", platform.Base)
		}
		if err := platform.Nix.check(doc, fmt.Sprintf("platforms.%d.nix", i)); err != nil {
			return err
		}
		for j, p := range platform.Packages {
			if !word.MatchString(p.Name) || !word.MatchString(p.Version) {
				return doc.Errorf(fmt.Sprintf("platforms.%d.packages.%d", i, j), "%q is not a package and its version", p)
			}
		}
	}
	return nil
}

// For returns what is locked for a platform, or an error if the spec has changed since.
func (l *Lock) For(s *spec.Spec, platform string) (*Platform, error) {
	if changes := l.Asked.changesIn(inputsOf(s)); len(changes) > 0 {
		return nil, fmt.Errorf("the lock %s is stale: %s; run imgtool lock", l.path, strings.Join(changes, ", "))
	}
	i := slices.IndexFunc(l.Platforms, func(p Platform) bool { return p.Platform == platform })
	if i < 0 {
		return nil, fmt.Errorf("the lock %s has nothing for %s; run imgtool lock --platform %s", l.path, platform, strings.Join(append(l.PlatformNames(), platform), ","))
	}
	return &l.Platforms[i], nil
}

// HasFullBase tells whether the lock's default base is the one with manuals and translations.
func (l *Lock) HasFullBase() bool { return l.Version == 1 }

// PlatformNames lists the platforms that are locked.
func (l *Lock) PlatformNames() []string {
	var names []string
	for _, p := range l.Platforms {
		names = append(names, p.Platform)
	}
	return names
}
