package sbom

import (
	"path"
	"regexp"
	"strings"

	"github.com/package-url/packageurl-go"

	"github.com/imgtool/imgtool/images/internal/nix"
)

// To Nix, a version starts after the first dash that no letter follows.
var nameAndVersion = regexp.MustCompile(`^(.+?)-([^A-Za-z].*)$`)

// Nix returns the components of store paths.
func Nix(paths []nix.Path) []Component {
	var components []Component
	for _, p := range paths {
		name, version := nix.Name(p.Path), ""
		if match := nameAndVersion.FindStringSubmatch(name); match != nil {
			name, version = match[1], match[2]
		}
		hash, _, _ := strings.Cut(path.Base(p.Path), "-")
		url := packageurl.NewPackageURL("nix", "", name, version, packageurl.QualifiersFromMap(map[string]string{"outputhash": hash}), "")
		components = append(components, Component{Name: name, Version: version, URL: url.String(), File: p.Path})
	}
	return components
}
