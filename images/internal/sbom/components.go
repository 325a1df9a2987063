package sbom

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/package-url/packageurl-go"

	"github.com/imgtool/imgtool/images/internal/dpkg"
)

// Component is one thing that an image holds.
type Component struct {
	Name, Version string
	// URL is its package URL, by which scanners know it.
	URL string
	// File is where it lies in the image, if that is one place.
	File string
}

// Debian returns the components of Debian packages, given the text of the image's /etc/os-release.
func Debian(packages []dpkg.Package, osRelease []byte) []Component {
	release := map[string]string{}
	for line := range strings.Lines(string(osRelease)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		release[name] = strings.Trim(value, `"'`)
	}
	vendor := cmp.Or(release["ID"], "debian")
	distro := vendor + "-" + cmp.Or(release["VERSION_ID"], release["VERSION_CODENAME"])
	var components []Component
	for _, p := range packages {
		qualifiers := map[string]string{"arch": p.Architecture, "distro": distro}
		if p.Source != "" { // Debian's advisories name source packages
			qualifiers["upstream"] = strings.NewReplacer(" (", "@", ")", "").Replace(p.Source)
		}
		url := packageurl.NewPackageURL(packageurl.TypeDebian, vendor, p.Name, p.Version, packageurl.QualifiersFromMap(qualifiers), "")
		components = append(components, Component{Name: p.Name, Version: p.Version, URL: url.String()})
	}
	return components
}

// GoModules returns the modules that a layer's programs were built from, Go's own library too.
func GoModules(layer v1.Layer) ([]Component, error) {
	stream, err := layer.Uncompressed()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	var components []Component
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			slices.SortFunc(components, func(a, b Component) int { return cmp.Compare(a.URL, b.URL) })
			return slices.Compact(components), nil
		}
		if err != nil {
			return nil, err
		}
		if header.Typeflag != tar.TypeReg || header.Mode&0o111 == 0 {
			continue
		}
		modules, err := modulesOf(archive)
		if err != nil {
			return nil, fmt.Errorf("reading the modules of %s: %w", header.Name, err)
		}
		components = append(components, modules...)
	}
}

func modulesOf(program io.Reader) ([]Component, error) {
	data, err := io.ReadAll(program)
	if err != nil || bytes.HasPrefix(data, []byte("#!")) {
		return nil, err
	}
	info, err := buildinfo.Read(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	// The gate carries no version of its own, so that its digest depends on its code alone.
	components := []Component{goModule("stdlib", strings.TrimPrefix(info.GoVersion, "go")), goModule(info.Main.Path, "")}
	for _, module := range info.Deps {
		module = cmp.Or(module.Replace, module)
		components = append(components, goModule(module.Path, module.Version))
	}
	return components, nil
}

func goModule(path, version string) Component {
	last := strings.LastIndexByte(path, '/')
	url := packageurl.NewPackageURL(packageurl.TypeGolang, path[:max(last, 0)], path[last+1:], version, nil, "")
	return Component{Name: path, Version: version, URL: url.String()}
}
