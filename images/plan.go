// Package images builds images from specs: spec, LLB, BuildKit, body, gate. It holds the built-in
// specs, and docs/specs.md describes their format.
package images

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/platforms"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/client"

	"github.com/imgtool/imgtool/images/internal/buildkit"
	"github.com/imgtool/imgtool/images/internal/nix"
	"github.com/imgtool/imgtool/images/internal/spec"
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
}

// Dockerfile holds the options of docker build, each spelled as its flag's value, and those of
// imgtool harden.
type Dockerfile struct {
	// File is a Dockerfile of any name. The plan's one argument, if it has any, is then the context.
	File, Target                         string
	Args, Contexts, Secrets, SSH, Labels []string
	// Policy is a policy file's path, and User a USER[:GROUP].
	Policy, User string
}

// BuildKit names a running BuildKit. Without an address, imgtool starts a private one.
type BuildKit struct {
	Address string
	// CACert, Cert and Key are PEM files for TLS, and ServerName the name on the server's
	// certificate.
	CACert, Cert, Key, ServerName string
}

// Plan is a set of specs that have been read and found in order.
type Plan struct {
	options            Options
	specs              []*spec.Spec
	platforms          []v1.Platform
	epoch              time.Time
	cacheFrom, cacheTo []client.CacheOptionsEntry
	outputs            []string
}

// NewPlan reads specs, each the name of a built-in one or a file's path. None means sandbox and
// seat.
func NewPlan(specs []string, options Options) (*Plan, error) {
	p := &Plan{options: options}
	if len(specs) == 0 {
		specs = []string{"sandbox", "seat"}
	}
	for _, name := range specs {
		if err := p.addSpec(name); err != nil {
			return nil, err
		}
	}
	var err error
	if p.platforms, err = parsePlatforms(options.Platforms); err != nil {
		return nil, err
	}
	return p, cmp.Or(buildkit.Target(options.BuildKit).Check(), p.readProgress(), p.readEpoch(), p.readCaches())
}

// Names lists the images, in the order in which they were asked for.
func (p *Plan) Names() []string {
	var names []string
	for _, s := range p.specs {
		names = append(names, s.Name)
	}
	return names
}

// Platforms is how many platforms each image has.
func (p *Plan) Platforms() int { return len(p.platforms) }

// Exclude keeps the places that this build saves to, each a path or an IMAGE argument, out of the
// folders that it copies. Without that, COPY . would put each image into the next.
func (p *Plan) Exclude(outputs ...string) { p.outputs = append(p.outputs, outputs...) }

func (p *Plan) addSpec(name string) error {
	s, err := spec.Load(name, builtIn)
	if err != nil {
		return err
	}
	if p.options.Base != "" {
		s.Base, s.BaseAsWritten = p.options.Base, p.options.Base
	}
	if err := cmp.Or(s.AdaptToBase(), nix.Check(s)); err != nil {
		return err
	}
	switch i := slices.Index(p.Names(), s.Name); {
	case strings.Trim(s.Name, ".") == "":
		return fmt.Errorf("%s gives its image no name; call the file NAME.yaml", name)
	case i < 0:
		p.specs = append(p.specs, s)
	case p.specs[i].Path != s.Path:
		return fmt.Errorf("two of these specs make an image named %s; rename one, or build them one at a time", s.Name)
	}
	return nil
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
