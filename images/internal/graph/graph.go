// Package graph turns a spec into LLB. It is pure: it reads no file and talks to no daemon.
//
// Each step of the graph makes one layer, and equal steps on equal parents are one vertex, so two
// images share the work and the layers of the specs that both extend:
//
//	base ─ common: packages ─ common: run ─┬─ sandbox: files ─ sandbox: run
//	                                       └─ seat: packages
package graph

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/client/llb"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imgtool/imgtool/images/internal/dpkg"
	"github.com/imgtool/imgtool/images/internal/spec"
	"github.com/imgtool/imgtool/shim/oneline"
)

// What the client's session must offer under these names.
const (
	// StoreID is the content store that holds the base.
	StoreID = "imgtool"
	// RunSecret is any value that differs from one run of imgtool to the next.
	RunSecret = "imgtool-run"
	// HostCASecret is the bundle of certificates that the machine trusts, if Input.HostCA is set.
	HostCASecret = "imgtool-host-ca"
)

const cacheHome = "XDG_CACHE_HOME"

// Input is all that a graph depends on.
type Input struct {
	Spec     *spec.Spec
	Platform v1.Platform
	// Base is the image to start from. The store StoreID holds it.
	Base v1.Image
	// Epoch is what the user's steps find in SOURCE_DATE_EPOCH.
	Epoch time.Time
	// Pins are the exact versions that each stage's packages step must install, by stage name.
	Pins map[string][]dpkg.Package
	// Nix holds what Nix adds, by stage name.
	Nix map[string]Closure
	// Proxy reaches every step, but neither the cache keys nor the image.
	Proxy llb.ProxyEnv
	// HostCA lets the user's steps trust HostCASecret, which reaches no layer.
	HostCA bool
}

// Graph is an image's LLB, with what LLB can't carry.
type Graph struct {
	State llb.State
	// Layers describes each layer that State has, from the bottom up.
	Layers []Layer
	// Config lacks the user and the entrypoint, which come with the gate.
	Config v1.Config
	// Installs are the states before and after each packages step.
	Installs []Install
	// Checks must all hold of a solved graph.
	Checks []Check
	// Locals are the user's files and folders, by the name under which the graph asks for them.
	Locals map[string]spec.File
	// Secrets are the user's secrets, by ID.
	Secrets map[string]spec.Secret

	in      Input
	env     environment
	baseEnv environment
	explain map[string]func(log string) error
}

// Layer is one layer of a graph's result.
type Layer struct {
	// CreatedBy is its line in the image's history.
	CreatedBy string
	// Prebuilt is set where the layer existed before the build, and is used as it is.
	Prebuilt v1.Layer
}

// Install is one packages step.
type Install struct {
	Stage         string
	Before, After llb.State
}

// Check is a condition on the content of one file in a state.
type Check struct {
	State  llb.State
	Path   string
	Verify func(content []byte) error
}

// New returns the graph of an image.
func New(in Input) (*Graph, error) {
	g := &Graph{
		in: in, Locals: map[string]spec.File{}, Secrets: map[string]spec.Secret{},
		explain: map[string]func(string) error{},
	}
	if err := g.start(); err != nil {
		return nil, fmt.Errorf("reading the base: %w", err)
	}
	trusted := len(in.Spec.Certificates) == 0 || in.Spec.IsBaseless() // a baseless image gets them from Nix
	for _, stage := range in.Spec.Stages {
		// Certificates come as late as possible, so that the built-in stages stay shared with
		// images that need none.
		if !trusted && !stage.BuiltIn {
			g.addCertificates(stage)
			trusted = true
		}
		if err := g.add(stage); err != nil {
			return nil, err
		}
	}
	g.keepPathAtLogin()
	g.configure()
	return g, nil
}

func (g *Graph) configure() {
	s := g.in.Spec
	if workspaces := s.Policy.Git.Workspaces; len(workspaces) > 0 {
		g.Config.WorkingDir = workspaces[0]
		// Tools such as uv run git reset --hard in their cache, which the shim allows only here.
		g.env[cacheHome] = cmp.Or(g.env[cacheHome], path.Join(workspaces[0], ".cache"))
	}
	g.Config.Env, g.Config.Cmd = g.env.list(), s.Command
	maps.Copy(g.Config.Labels, s.Labels)
}

// start begins with the base's layers, variables and labels. The rest of its config tells how to
// run the base's own program, which this image does not run.
func (g *Graph) start() error {
	config, err := g.in.Base.ConfigFile()
	if err != nil {
		return err
	}
	g.baseEnv = environmentOf(config.Config.Env)
	delete(g.baseEnv, cacheHome)
	g.env = maps.Clone(g.baseEnv)
	g.Config.Labels = map[string]string{}
	maps.Copy(g.Config.Labels, config.Config.Labels)
	g.State = llb.Scratch().Platform(g.Platform())
	return g.stack("base", g.in.Base)
}

// stack appends the layers of images in the store StoreID, unchanged.
func (g *Graph) stack(name string, images ...v1.Image) error {
	states := []llb.State{g.State}
	for _, img := range images {
		source, err := g.prebuilt(name, img)
		if err != nil {
			return err
		}
		states = append(states, source)
	}
	if len(images) > 0 {
		g.State = llb.Merge(states).Platform(g.Platform())
	}
	return nil
}

// prebuilt records an image's layers, and returns its state.
func (g *Graph) prebuilt(name string, img v1.Image) (llb.State, error) {
	layers, err := img.Layers()
	if err != nil || len(layers) == 0 {
		return llb.Scratch(), err
	}
	digest, err := img.Digest()
	if err != nil {
		return llb.State{}, err
	}
	createdBy, err := history(img, len(layers))
	if err != nil {
		return llb.State{}, err
	}
	for i, layer := range layers {
		g.Layers = append(g.Layers, Layer{createdBy[i], layer})
	}
	return llb.OCILayout("imgtool/layers@"+digest.String(), llb.OCIStore("", StoreID),
		llb.Platform(g.Platform()), llb.WithCustomName(fmt.Sprintf("[%s %s] %.19s", name, g.in.Platform.Architecture, digest))), nil
}

// history returns what an image's config says of each of its layers.
func history(img v1.Image, layers int) ([]string, error) {
	config, err := img.ConfigFile()
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, entry := range config.History {
		if !entry.EmptyLayer {
			lines = append(lines, entry.CreatedBy)
		}
	}
	if len(lines) != layers { // history is optional
		return make([]string, layers), nil
	}
	return lines, nil
}

func (g *Graph) add(stage spec.Stage) error {
	if err := g.env.set(stage); err != nil {
		return err
	}
	if len(stage.Packages) > 0 {
		g.install(stage)
	}
	if err := g.addNix(stage); err != nil {
		return err
	}
	if len(stage.Files) > 0 {
		g.copyFiles(stage)
	}
	for i := range stage.Run {
		g.run(stage, i)
	}
	return nil
}

// layer records the layer that the next step makes, and returns the option that names that step.
func (g *Graph) layer(stage spec.Stage, what string, explain func(log string) error) llb.ConstraintsOpt {
	name := oneline.Text(fmt.Sprintf("[%s %s] %s", stage.Name, g.in.Platform.Architecture, what))
	g.Layers = append(g.Layers, Layer{CreatedBy: "imgtool: " + what})
	g.explain[name] = explain
	return llb.WithCustomName(name)
}

// Explain returns the cause and the remedy for a step that failed, given its name and the end of
// its output. It returns nil for a step that the spec has no part in.
func (g *Graph) Explain(step, log string) error {
	if explain, ok := g.explain[step]; ok {
		return explain(log)
	}
	return nil
}

// Platform is the platform that State is to be marshalled for.
func (g *Graph) Platform() ocispec.Platform {
	return ocispec.Platform{OS: g.in.Platform.OS, Architecture: g.in.Platform.Architecture}
}
