package lockfile

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/imgtool/imgtool/images/internal/dpkg"
)

// The values of Package.By. A stage's step is pinned to only what it installed, so that locked
// images still share the layers of the specs that they both extend.
const (
	byBase     = "base"
	byRun      = "run"
	byPackages = "packages of "
)

// Step is what was installed before and after one stage's packages step.
type Step struct {
	Stage         string
	Before, After []dpkg.Package
}

// Attribute returns an image's final packages, each with what installed it.
func Attribute(final []dpkg.Package, steps []Step) []Package {
	packages := []Package{}
	for _, p := range final {
		by := byRun
		for i, step := range steps {
			switch before := p.In(step.Before); {
			case before && i == 0:
				by = byBase
			case !before && p.In(step.After):
				by = byPackages + step.Stage
			}
		}
		packages = append(packages, Package{p, by})
	}
	return packages
}

// Pins returns the versions that the base must have, and those that each stage must install.
func (p *Platform) Pins() (base []dpkg.Package, stages map[string][]dpkg.Package) {
	stages = map[string][]dpkg.Package{}
	for _, locked := range p.Packages {
		if stage, ok := strings.CutPrefix(locked.By, byPackages); ok {
			stages[stage] = append(stages[stage], locked.Package)
		} else if locked.By == byBase {
			base = append(base, locked.Package)
		}
	}
	return base, stages
}

// Verify returns an error unless an image has exactly the locked packages. A run step can install
// what no pin covers.
func (p *Platform) Verify(installed []dpkg.Package) error {
	var locked []dpkg.Package
	for _, entry := range p.Packages {
		locked = append(locked, entry.Package)
	}
	missing, extra := dpkg.Without(locked, installed), dpkg.Without(installed, locked)
	if len(missing)+len(extra) == 0 {
		return nil
	}
	return fmt.Errorf("the lock is stale: locked but not installed: %s; installed but not locked: %s; run imgtool lock",
		cmp.Or(dpkg.Join(missing), "none"), cmp.Or(dpkg.Join(extra), "none"))
}
