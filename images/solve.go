package images

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/images/internal/blobs"
	"github.com/imgtool/imgtool/images/internal/buildkit"
	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/layers/tree"
)

// The build's folders in imgtool's cache.
const (
	blobsDir  = "build"
	daemonDir = "buildkit"
)

// builder holds the state of one execution of a plan.
type builder struct {
	*Plan
	dir     string
	cache   *blobs.Cache
	reader  *tree.Reader
	refresh bool
	runID   []byte
	hostCA  []byte
	bases   map[string]v1.Image

	client  *buildkit.Client
	display *buildkit.Display
	exports *blobs.ExportStore
}

func (p *Plan) newBuilder() (*builder, error) {
	// BuildKit's and containerd's libraries log what they also return, and what matters only to a
	// daemon.
	logrus.SetOutput(io.Discard)
	dir, err := cache.Path(blobsDir)
	if err != nil {
		return nil, err
	}
	b := &builder{
		Plan: p, dir: filepath.Dir(dir), refresh: p.options.Refresh,
		runID: []byte(rand.Text()), hostCA: hostCA(), bases: map[string]v1.Image{}, reader: &tree.Reader{},
	}
	b.cache, err = blobs.Open(dir)
	return b, err
}

// solve has BuildKit build all Dockerfiles at once, and then all specs, which may start from them.
func (b *builder) solve(ctx context.Context, targets []*target) (err error) {
	state, err := cache.Path(daemonDir)
	if err != nil {
		return err
	}
	if b.client, err = buildkit.Connect(ctx, buildkit.Target(b.options.BuildKit), state, b.options.Progress); err != nil {
		return err
	}
	defer b.client.Close()
	dockerfiles := slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.dockerfile == nil })
	specs := slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.spec == nil })
	for _, t := range dockerfiles {
		if err := b.prepareDockerfile(ctx, t); err != nil {
			return err
		}
	}
	if err := b.solveAll(ctx, dockerfiles, b.solveDockerfile); err != nil {
		return err
	}
	if err := b.solveSpecs(ctx, specs); err != nil {
		return err
	}
	return b.exportCache(ctx, dockerfiles, specs)
}

func (b *builder) solveSpecs(ctx context.Context, targets []*target) (err error) {
	for _, t := range targets {
		if err := b.prepare(ctx, t); err != nil {
			return err
		}
	}
	if b.exports, err = b.cache.ExportStore(b.epoch, prebuiltLayers(targets)); err != nil {
		return err
	}
	defer b.exports.Close()
	return b.solveAll(ctx, targets, b.solveSpec)
}

// solveAll solves targets at once, in one display.
func (b *builder) solveAll(ctx context.Context, targets []*target, solve func(context.Context, *target) error) (err error) {
	if len(targets) == 0 {
		return nil
	}
	if b.display, err = buildkit.NewDisplay(b.options.Progress, b.options.ProgressMode); err != nil {
		return err
	}
	defer b.display.Close()
	group, ctx := errgroup.WithContext(ctx)
	for _, t := range targets {
		group.Go(func() error { return solve(ctx, t) })
	}
	return b.explain(group.Wait(), targets)
}

func prebuiltLayers(targets []*target) []v1.Layer {
	var prebuilt []v1.Layer
	for _, t := range targets {
		for _, layer := range t.graph.Layers {
			if layer.Prebuilt != nil {
				prebuilt = append(prebuilt, layer.Prebuilt)
			}
		}
	}
	return prebuilt
}

func (b *builder) solveSpec(ctx context.Context, t *target) error {
	job := t.job
	if t.finish != nil {
		job.Export = b.exports
		// A solve that takes this long makes a new image, whose base will have to be read.
		early := time.AfterFunc(2*time.Second, func() { _, _ = b.reader.Read(ctx, t.base, Origin) })
		defer early.Stop()
	}
	result, err := b.client.Solve(ctx, job, b.display)
	if err != nil {
		return err
	}
	if err := t.verify(result.Files); err != nil || t.finish == nil {
		return err
	}
	layers, err := b.pack(ctx, t, result.Manifest)
	if err != nil {
		return err
	}
	body, err := t.body(layers, b.epoch)
	if err != nil {
		return err
	}
	return t.finish(ctx, body)
}

// pack returns a target's layers: the prebuilt ones unchanged, the others normalised and
// compressed.
func (b *builder) pack(ctx context.Context, t *target, manifest string) ([]v1.Layer, error) {
	exported, err := b.exports.Exported(ctx, manifest)
	if err != nil {
		return nil, err
	}
	if len(exported) != len(t.graph.Layers) {
		return nil, fmt.Errorf("BuildKit made %d layers of %s where its steps make %d; use the private BuildKit, or a newer one", len(exported), t.spec.Name, len(t.graph.Layers))
	}
	layers := make([]v1.Layer, len(exported))
	group, ctx := errgroup.WithContext(ctx)
	for i, planned := range t.graph.Layers {
		layers[i] = planned.Prebuilt
		if planned.Prebuilt == nil {
			group.Go(func() (err error) {
				layers[i], err = b.exports.Pack(ctx, exported[i])
				return err
			})
		}
	}
	return layers, group.Wait()
}

// exportCache solves all targets once more as one graph, every step of which is cached by now. A
// cache is one manifest, so an export for each target would keep only the last.
func (b *builder) exportCache(ctx context.Context, dockerfiles, specs []*target) error {
	if len(b.cacheTo) == 0 {
		return nil
	}
	var all buildkit.Job
	for _, t := range dockerfiles {
		all.Add(t.dockerfileJob)
	}
	for _, t := range specs {
		all.Add(t.job)
	}
	all.CacheTo, all.SSH = b.cacheTo, b.ssh
	if !b.refresh {
		all.CacheFrom = b.cacheFrom
	}
	display, err := buildkit.NewDisplay(b.options.Progress, b.options.ProgressMode)
	if err != nil {
		return err
	}
	defer display.Close()
	if _, err := b.client.Solve(ctx, all, display); err != nil {
		return fmt.Errorf("writing the cache of --cache-to: %w; check that BuildKit reaches that registry, and log in to it with docker login", err)
	}
	return nil
}

// explain turns a failed solve into an error that states the cause and the remedy.
func (b *builder) explain(err error, targets []*target) error {
	failure, ok := errors.AsType[*buildkit.Failure](err)
	if !ok {
		return err
	}
	step, log := b.display.Output(failure.Vertex)
	// A step's last output explains more than the message that its process failed.
	if _, code, exited := strings.Cut(failure.Message, "did not complete successfully: "); !exited {
		log += "\n" + failure.Message
	} else if strings.TrimSpace(log) == "" {
		log = code
	}
	if lower := strings.ToLower(log); strings.Contains(lower, syscall.ENOSPC.Error()) || strings.Contains(lower, "don't have enough free space") {
		return fmt.Errorf("building in %s: %w", b.buildLocation(), syscall.ENOSPC)
	}
	if strings.Contains(log, ": exec format error") { // the runtime's spelling; bash has a capital
		return fmt.Errorf("BuildKit's machine can't run the programs of the step %s; install qemu-user-static and binfmt-support there, or name another with --buildkit", step)
	}
	if failure.Lost {
		return fmt.Errorf("BuildKit went away during the build: %s; check that it runs and has memory to spare, and run the command again", failure.Message)
	}
	if failure.Dockerfile != "" {
		return explainDockerfile(failure, log)
	}
	for _, t := range targets {
		if explained := t.graph.Explain(step, log); explained != nil {
			return explained
		}
	}
	return fmt.Errorf("BuildKit: %s; its output is above", failure.Message)
}

func (b *builder) buildLocation() string {
	if address := b.options.BuildKit.Address; address != "" {
		return b.dir + " or on the BuildKit at " + address
	}
	return b.dir
}
