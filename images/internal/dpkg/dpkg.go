// Package dpkg reads which Debian packages a file tree has installed.
package dpkg

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// StatusFile is dpkg's record of a tree's packages.
const StatusFile = "/var/lib/dpkg/status"

// Package is one installed Debian package.
type Package struct {
	Name         string `json:"name"`
	Version      string `json:"version"`
	Architecture string `json:"architecture"`
	// Source is the source package's name, and its version in brackets where that differs.
	Source string `json:"-" yaml:"-"`
}

// String spells the package as apt-get install takes it.
func (p Package) String() string { return p.Name + "=" + p.Version }

// In reports whether a list has this version of the package.
func (p Package) In(list []Package) bool {
	return slices.ContainsFunc(list, func(q Package) bool {
		return p.Name == q.Name && p.Version == q.Version && p.Architecture == q.Architecture
	})
}

// Without returns the packages whose versions others lacks.
func Without(packages, others []Package) []Package {
	return slices.DeleteFunc(slices.Clone(packages), func(p Package) bool { return p.In(others) })
}

// Join lists packages on one line.
func Join(packages []Package) string {
	var names []string
	for _, p := range packages {
		names = append(names, p.String())
	}
	return strings.Join(names, " ")
}

// GoneError returns the error for locked packages that the archive has dropped.
func GoneError(list string) error {
	return fmt.Errorf("these locked packages are gone from the archive: %s; run imgtool lock to move to the versions that it has", list)
}

// Installed lists the installed packages of a status file, by name.
func Installed(status []byte) []Package {
	var packages []Package
	for stanza := range strings.SplitSeq(string(status), "\n\n") {
		fields := map[string]string{}
		for line := range strings.Lines(stanza) {
			if name, value, ok := strings.Cut(line, ":"); ok {
				fields[name] = strings.TrimSpace(value) // a continued line's name starts with a space
			}
		}
		if strings.HasSuffix(fields["Status"], " installed") {
			packages = append(packages, Package{fields["Package"], fields["Version"], fields["Architecture"], fields["Source"]})
		}
	}
	slices.SortFunc(packages, func(a, b Package) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Architecture, b.Architecture))
	})
	return packages
}

// Preferences returns an apt preferences file that makes apt choose these versions where the
// archive has them.
func Preferences(packages []Package) string {
	var b strings.Builder
	for _, p := range packages {
		b.WriteString("Package: " + p.Name + "\nPin: version " + p.Version + "\nPin-Priority: 1001\n\n")
	}
	return b.String()
}
