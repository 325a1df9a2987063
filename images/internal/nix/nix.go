package nix

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/images/internal/base"
	"github.com/imgtool/imgtool/images/internal/blobs"
	"github.com/imgtool/imgtool/images/internal/spec"
	"github.com/imgtool/imgtool/layers/tree"
)

// Request describes the Nix layers that one image needs.
type Request struct {
	Spec     *spec.Spec
	Platform v1.Platform
	// BaseLayers is how many layers the image's base has.
	BaseLayers int
	// Pins are the roots that a lock recorded, by stage name.
	Pins map[string][]string

	Cache *blobs.Cache
	// Reader reads layers, and Origin is its name for the cache.
	Reader   *tree.Reader
	Origin   string
	Progress io.Writer
}

// Result is what Nix adds to an image.
type Result struct {
	// Roots are the store paths that the entries of nix gave, by stage name.
	Roots map[string][]string
	// Paths is the closure of all roots.
	Paths []Path
	// Additions are by the name of the stage in which they go on the image.
	Additions map[string]Addition
}

// Addition is some layers, and what they change in the environment.
type Addition struct {
	// Layers holds each layer as an image of its own, which the cache keeps.
	Layers []v1.Image
	// Bins go in front of PATH.
	Bins []string
	// Env holds variables that later stages may replace.
	Env map[string]string
}

// job holds the state of one call of Layers.
type job struct {
	Request
	Result
	// used counts the image's layers so far.
	used int
	// store lists the layers of store paths so far.
	store []mutate.Addendum
	// search lists the roots so far in the order of PATH, where a spec comes before what it
	// extends.
	search []string
	// files is the tree of store.
	files *tree.Tree
}

// Layers realises a spec's installables and makes their layers. Each stage gets those of the paths
// that no earlier stage has, so an image shares all of them with the images that extend it.
func Layers(ctx context.Context, request Request) (*Result, error) {
	links, err := request.Cache.Scratch()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(links)
	j := &job{Request: request, Result: Result{Roots: map[string][]string{}, Additions: map[string]Addition{}}, used: request.BaseLayers}
	var last spec.Stage
	for i, stage := range j.Spec.Stages {
		j.used += min(len(stage.Packages), 1)
		if len(stage.Nix) > 0 {
			if err := j.add(ctx, stage, filepath.Join(links, strconv.Itoa(i))); err != nil {
				return nil, err
			}
			last = stage
		}
		j.used += min(len(stage.Files), 1) + len(stage.Run)
	}
	if j.Spec.IsBaseless() {
		if err := j.replaceBase(ctx, last); err != nil {
			return nil, err
		}
	}
	return &j.Result, nil
}

func (j *job) add(ctx context.Context, stage spec.Stage, link string) error {
	c := command{dir: stage.Dir, system: architectures[j.Platform.Architecture].system, progress: j.Progress}
	roots, err := j.roots(ctx, c, stage, link)
	if err != nil {
		return err
	}
	j.Roots[stage.Name], j.search = roots, slices.Concat(roots, j.search)
	addition, err := j.pack(ctx, c, roots)
	if err == nil {
		addition.Bins, err = j.bins(roots)
	}
	if err == nil && !j.Spec.IsBaseless() && len(addition.Bins) > 0 {
		err = j.keepPathAtLogin(&addition)
	}
	if err != nil {
		return stage.Errorf("nix", "%w", err)
	}
	j.Additions[stage.Name] = addition
	j.used += len(addition.Layers)
	return nil
}

// roots returns a stage's store paths. Locked ones come from the store or a substituter, whatever
// the installables evaluate to. If they are gone, the installables must build the same paths.
func (j *job) roots(ctx context.Context, c command, stage spec.Stage, link string) ([]string, error) {
	pins := j.Pins[stage.Name]
	var pinErr error
	if len(pins) > 0 {
		_, pinErr = c.realise(ctx, pins, link)
		if pinErr == nil {
			return pins, nil
		}
	}
	roots, err := c.realise(ctx, stage.Nix, link)
	if err != nil {
		return nil, c.explain(ctx, stage, err)
	}
	if pinErr != nil && !slices.Equal(roots, pins) {
		return nil, stage.Errorf("nix", "the lock is stale: these entries now give other store paths, and the locked ones are gone. %w; run imgtool lock", pinErr)
	}
	return roots, nil
}

// pack makes the layers of what the roots add to the closure.
func (j *job) pack(ctx context.Context, c command, roots []string) (Addition, error) {
	closure, err := c.closure(ctx, roots)
	if err != nil {
		return Addition{}, err
	}
	had := map[string]bool{}
	for _, p := range j.Paths {
		had[p.Path] = true
	}
	closure = slices.DeleteFunc(closure, func(p Path) bool { return had[p.Path] })
	j.Paths = append(j.Paths, closure...)

	groups := group(closure, layerBudget(j.used))
	layers, images := make([]mutate.Addendum, len(groups)), make([]v1.Image, len(groups))
	workers, workCtx := errgroup.WithContext(ctx)
	workers.SetLimit(min(runtime.GOMAXPROCS(0)+1, 8))
	for i, paths := range groups {
		workers.Go(func() (err error) {
			layers[i].History.CreatedBy = describe(paths)
			if layers[i].Layer, err = c.layer(workCtx, j.Cache, paths); err == nil {
				images[i], err = j.cacheAsImage(layers[i])
			}
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		return Addition{}, err
	}
	j.store = append(j.store, layers...)
	all, err := j.imageOf(j.store...)
	if err == nil {
		j.files, err = j.Reader.ReadWithNotes(ctx, all, j.Origin, j.Cache)
	}
	return Addition{Layers: images}, err
}

// describe returns a layer's line in the image's history.
func describe(paths []Path) string {
	const shown = 8
	var names []string
	for _, p := range paths[:min(len(paths), shown)] {
		names = append(names, Name(p.Path))
	}
	if len(paths) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(paths)-shown))
	}
	return "imgtool: nix " + strings.Join(names, " ")
}

func (j *job) imageOf(layers ...mutate.Addendum) (v1.Image, error) {
	img, err := mutate.ConfigFile(base.Empty(), &v1.ConfigFile{
		OS: j.Platform.OS, Architecture: j.Platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(img, layers...)
}

// cacheAsImage makes a layer an image of its own, so that BuildKit's cache of it depends on no
// other layer.
func (j *job) cacheAsImage(layer mutate.Addendum) (v1.Image, error) {
	img, err := j.imageOf(layer)
	if err != nil {
		return nil, err
	}
	return j.Cache.PutImage(img)
}
