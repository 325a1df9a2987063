package bench

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testnix"
	"github.com/imgtool/imgtool/images/store"
)

// BenchmarkNix changes one leaf of a closure of 300 paths and about 500 MB. Nix has built the
// packages before the clock starts, both times, so their own build time flatters no ratio.
func BenchmarkNix(b *testing.B) {
	testenv.NeedRoot(b)
	testenv.Need(b, "runc")
	testnix.Store(b)
	flake, image := testnix.Packages(b), "docker://"+testenv.Registry(b, "")+"/large:1"
	spec := filepath.Join(flake, "large.yaml")
	require.NoError(b, os.WriteFile(spec, []byte("base: scratch\nnix: [.#large]\n"), 0o644))
	buildAndPush := buildRunner(b, b.TempDir(), spec, "--to", image)

	root := testnix.Build(b, flake, ".#large")
	require.Len(b, strings.Fields(testnix.Run(b, flake, "path-info", "--recursive", root)), 300)
	size, err := strconv.ParseFloat(strings.Fields(testnix.Run(b, flake, "path-info", "--closure-size", root))[1], 64)
	require.NoError(b, err)
	require.InEpsilon(b, 500e6, size, 0.1)

	first, before := timed(buildAndPush), pushedLayers(b, image)
	var rebuilds []time.Duration
	var worst float64
	for _, version := range []string{"1.1", "1.2", "2.0"} {
		require.NoError(b, os.WriteFile(filepath.Join(flake, "version"), []byte(version), 0o644))
		testnix.Build(b, flake, ".#large")
		rebuilds = append(rebuilds, timed(buildAndPush))
		after := pushedLayers(b, image)
		worst, before = max(worst, newShare(before, after)), after
	}
	b.Logf("%.0f MB in %d layers", size/1e6, len(before))
	require.Positive(b, worst, "the change reached no layer")
	hold(b, "rewritten/all-bytes", "x", 0.1, worst)
	holdTimes(b, "rebuild/first-build", 0.25, median(rebuilds), first)
}

func pushedLayers(b *testing.B, image string) []v1.Descriptor {
	source, err := store.Open(b.Context(), image, store.Options{})
	require.NoError(b, err)
	defer source.Close()
	manifest, err := source.Images[0].Manifest()
	require.NoError(b, err)
	return manifest.Layers
}

// newShare is the share of after's bytes that lie in layers which before lacks.
func newShare(before, after []v1.Descriptor) float64 {
	var fresh, total float64
	for _, layer := range after {
		total += float64(layer.Size)
		if !slices.ContainsFunc(before, func(old v1.Descriptor) bool { return old.Digest == layer.Digest }) {
			fresh += float64(layer.Size)
		}
	}
	return fresh / total
}
