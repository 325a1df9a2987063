// Package images builds images from specs, Dockerfiles and dev containers: source, LLB, BuildKit,
// body, gate. It holds the built-in specs, and docs/specs.md describes their format.
package images

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/platforms"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/session"

	"github.com/imgtool/imgtool/images/internal/buildkit"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policyfile"
)

//go:embed *.yaml toolgap.sh
var builtIn embed.FS

// Options adjusts a build. The zero value builds for this machine on a private BuildKit.
type Options struct {
	// Base replaces every spec's base.
	Base string
	// Platforms are such as linux/arm64.
	Platforms []string
	BuildKit  BuildKit
	// CacheFrom and CacheTo are registry references that hold BuildKit's cache.
	CacheFrom, CacheTo []string
	// Locked builds exactly what each spec's lock records.
	Locked bool
	// Refresh takes nothing from a cache, so that packages come in their newest versions.
	Refresh bool
	// SBOM fills in Image.SBOM.
	SBOM bool
	// Dockerfile adjusts the Dockerfiles and dev containers.
	Dockerfile Dockerfile
	// Progress gets BuildKit's display, in ProgressMode: auto, plain, tty, quiet or rawjson.
	Progress     io.Writer
	ProgressMode string
	// Notes gets, in every mode, a line for each thing that a dev container asks for in vain, and
	// for each change to a Dockerfile's image beyond adding the gate.
	Notes io.Writer
}

// BuildKit names a running BuildKit. Without an address, imgtool starts a private one.
type BuildKit struct {
	Address string
	// CACert, Cert and Key are PEM files for TLS, and ServerName the name on the server's
	// certificate.
	CACert, Cert, Key, ServerName string
}

// Plan is a set of sources that have been read and found in order.
type Plan struct {
	options            Options
	sources            []*source
	platforms          []v1.Platform
	epoch              time.Time
	cacheFrom, cacheTo []client.CacheOptionsEntry
	// excluded are the paths that stay out of every copied folder.
	excluded []string
	// What Options.Dockerfile names.
	policy  *policyfile.File
	secrets map[string][]byte
	ssh     []session.Attachable
}

// NewPlan reads specs, each the name of a built-in one or a path: that of a spec, a Dockerfile, a
// devcontainer.json or a folder with one of those two. None means sandbox and seat.
func NewPlan(specs []string, options Options) (*Plan, error) {
	p := &Plan{options: options}
	switch file := options.Dockerfile.File; {
	case file != "" && len(specs) > 1:
		return nil, errors.New("-f names one Dockerfile; give it one folder as its context")
	case file != "" && len(specs) == 0:
		specs = []string{filepath.Dir(file)}
	case len(specs) == 0:
		specs = []string{"sandbox", "seat"}
	}
	for _, name := range specs {
		if err := p.addSource(name); err != nil {
			return nil, err
		}
	}
	var err error
	if p.platforms, err = parsePlatforms(options.Platforms); err != nil {
		return nil, err
	}
	return p, cmp.Or(buildkit.Target(options.BuildKit).Check(), p.readProgress(), p.readEpoch(), p.readCaches(), p.readDockerfileOptions())
}

// Names lists the images, in the order in which they were asked for.
func (p *Plan) Names() []string {
	var names []string
	for _, s := range p.sources {
		names = append(names, s.name)
	}
	return names
}

// Platforms is how many platforms each image has.
func (p *Plan) Platforms() int { return len(p.platforms) }

// Exclude keeps paths, such as the build's outputs, out of the folders that it copies. The files of
// its secrets are left out already.
func (p *Plan) Exclude(paths ...string) {
	for _, path := range paths {
		if path != "" {
			p.excluded = append(p.excluded, path)
		}
	}
}

func (p *Plan) addSource(arg string) error {
	s, err := p.readSource(arg)
	if err != nil {
		return err
	}
	switch i := slices.Index(p.Names(), s.name); {
	case i < 0:
		p.sources = append(p.sources, s)
	case p.sources[i].path != s.path:
		return fmt.Errorf("two of these specs make an image named %s; rename one, or build them one at a time", s.name)
	}
	return nil
}

// note prints lines for the user, which may quote a file or an image.
func (p *Plan) note(prefix string, lines []string) {
	for _, line := range lines {
		fmt.Fprintln(cmp.Or(p.options.Notes, io.Discard), oneline.Text(prefix+line))
	}
}

func parsePlatforms(names []string) ([]v1.Platform, error) {
	if len(names) == 0 {
		names = []string{runtime.GOARCH}
	}
	var list []v1.Platform
	for _, name := range names {
		name = strings.TrimSpace(name)
		if !strings.Contains(name, "/") {
			name = "linux/" + name
		}
		parsed, err := platforms.Parse(name)
		if err != nil || !slices.Contains([]string{"linux/amd64", "linux/arm64", "linux/arm64/v8"}, platforms.Format(parsed)) {
			return nil, fmt.Errorf("there is no gate for the platform %q; choose linux/amd64, linux/arm64 or both", name)
		}
		list = append(list, v1.Platform{OS: "linux", Architecture: parsed.Architecture})
	}
	// The order in which they were typed must not change an index's digest.
	slices.SortFunc(list, func(a, b v1.Platform) int { return cmp.Compare(a.Architecture, b.Architecture) })
	return slices.CompactFunc(list, v1.Platform.Equals), nil
}

func (p *Plan) readProgress() error {
	o := &p.options
	o.ProgressMode = cmp.Or(o.ProgressMode, "auto")
	if !slices.Contains([]string{"auto", "plain", "tty", "quiet", "rawjson"}, o.ProgressMode) {
		return fmt.Errorf("there is no progress display %q; choose auto, plain, tty, quiet or rawjson", o.ProgressMode)
	}
	if o.Progress == nil || o.ProgressMode == "quiet" {
		o.Progress = io.Discard
	}
	return nil
}

func (p *Plan) readEpoch() error {
	const year10000 = 253402300800
	value := cmp.Or(strings.TrimSpace(os.Getenv("SOURCE_DATE_EPOCH")), "0")
	seconds, err := strconv.ParseInt(value, 10, 64)
	if err != nil || seconds < 0 || seconds >= year10000 {
		return fmt.Errorf("SOURCE_DATE_EPOCH is %q; set it to whole seconds since 1970, as date +%%s prints them", value)
	}
	p.epoch = time.Unix(seconds, 0).UTC()
	return nil
}

func (p *Plan) readCaches() error {
	for _, value := range p.options.CacheFrom {
		entry, err := buildkit.CacheImport(value)
		if err != nil {
			return fmt.Errorf("--cache-from: %w", err)
		}
		p.cacheFrom = append(p.cacheFrom, entry)
	}
	for _, value := range p.options.CacheTo {
		entry, err := buildkit.CacheExport(value)
		if err != nil {
			return fmt.Errorf("--cache-to: %w", err)
		}
		p.cacheTo = append(p.cacheTo, entry)
	}
	return nil
}

// BuildDaemon compiles the pinned buildkitd for linux/arch, and writes it to path.
func BuildDaemon(ctx context.Context, path, arch string) error {
	return buildkit.BuildPinned(ctx, path, arch)
}
