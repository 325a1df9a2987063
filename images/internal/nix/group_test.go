package nix

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// recipe is a package as its author writes it. Its path follows from it and from all that it uses.
type recipe struct {
	name, version string
	size          int64
	uses          []int
}

const megabyte = 1_000_000

// shapes give the earlier packages that the i-th one uses.
var shapes = map[string]func(r *rand.Rand, i int) []int{
	"flat":   func(*rand.Rand, int) []int { return nil },
	"chain":  func(_ *rand.Rand, i int) []int { return []int{i - 1} },
	"star":   func(*rand.Rand, int) []int { return []int{0} },
	"random": func(r *rand.Rand, i int) []int { return []int{r.IntN(i), r.IntN(i), r.IntN(min(i, 10))} },
}

// sizes have a mean of about 500 MB in 300.
var sizes = map[string]func(r *rand.Rand) int64{
	"even":   func(*rand.Rand) int64 { return 500 * megabyte / 300 },
	"skewed": func(r *rand.Rand) int64 { return int64(min(0.5*megabyte*math.Exp(1.6*r.NormFloat64()), 30*megabyte)) },
}

func randomName(r *rand.Rand) string {
	return fmt.Sprintf([]string{"lib%x", "python3.12-m%x", "pkg-%d"}[r.IntN(3)], r.Uint32())
}

// eachClosure tests a property on closures of every shape and size distribution, for several seeds.
func eachClosure(t *testing.T, count int, property func(t *testing.T, r *rand.Rand, recipes []recipe)) {
	for shape, uses := range shapes {
		for kind, size := range sizes {
			t.Run(shape+" "+kind, func(t *testing.T) {
				for seed := range uint64(5) {
					r := rand.New(rand.NewPCG(seed, uint64(count)))
					recipes := []recipe{{"libc", "1.0", size(r), nil}}
					for i := 1; i < count; i++ {
						recipes = append(recipes, recipe{randomName(r), "1.0", size(r), uses(r, i)})
					}
					property(t, r, recipes)
				}
			})
		}
	}
}

func pathsOf(recipes []recipe) []Path {
	var paths []Path
	for _, r := range recipes {
		p := Path{NarSize: r.size}
		for _, used := range r.uses {
			p.References = append(p.References, paths[used].Path)
		}
		p.Path = fmt.Sprintf("/nix/store/%.16x-%s-%s", sha256.Sum256(fmt.Append(nil, r.name, r.version, p.References)), r.name, r.version)
		p.References = append(p.References, p.Path)
		paths = append(paths, p)
	}
	return paths
}

// rewritten returns the share of the bytes of after's layers that before has no layer for.
func rewritten(before, after []recipe) float64 {
	had := map[string]bool{}
	for _, layer := range group(pathsOf(before), 64) {
		had[fmt.Sprint(layer)] = true
	}
	var fresh, total float64
	for _, layer := range group(pathsOf(after), 64) {
		isNew := !had[fmt.Sprint(layer)]
		for _, p := range layer {
			total += float64(p.NarSize)
			if isNew {
				fresh += float64(p.NarSize)
			}
		}
	}
	return fresh / total
}

func TestEveryPathIsInOneLayerWithinTheLimit(t *testing.T) {
	for _, count := range []int{1, 2, 64, 65, 400} {
		eachClosure(t, count, func(t *testing.T, r *rand.Rand, recipes []recipe) {
			paths, limit := pathsOf(recipes), 1<<r.IntN(7)
			layers := group(paths, limit)
			require.Len(t, layers, min(limit, count))
			layersOf := map[string]int{}
			for _, layer := range layers {
				require.NotEmpty(t, layer)
				for _, p := range layer {
					layersOf[p.Path]++
				}
			}
			require.Len(t, layersOf, count)
			require.Len(t, slices.Concat(layers...), count)

			r.Shuffle(count, func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
			require.True(t, assert.ObjectsAreEqual(layers, group(paths, limit)), "the order in which Nix lists paths must not count")
		})
	}
}

func TestEmptyPathsOfOneNameAreSplitToo(t *testing.T) {
	var paths []Path
	for i := range 20000 {
		paths = append(paths, Path{Path: fmt.Sprintf("/nix/store/%032d-%s", i, []string{"source", "source-1", "-"}[i%3])})
	}
	assert.Len(t, group(paths, 64), 64)
	assert.Empty(t, group(nil, 64))
}

func TestAChangedLeafRewritesAtMostATenth(t *testing.T) {
	eachClosure(t, 300, func(t *testing.T, r *rand.Rand, recipes []recipe) {
		leaf := len(recipes) - 1
		recipes[leaf].size = 2 * megabyte
		for _, change := range []recipe{
			{recipes[leaf].name, "1.1", 2 * megabyte, recipes[leaf].uses},
			{recipes[leaf].name, "2.0-rc1", r.Int64N(4 * megabyte), []int{r.IntN(leaf)}},
		} {
			assert.LessOrEqual(t, rewritten(recipes, append(slices.Clone(recipes[:leaf]), change)), 0.1)
		}
		assert.LessOrEqual(t, rewritten(recipes[:leaf], recipes), 0.1, "added")
		assert.LessOrEqual(t, rewritten(recipes, recipes[:leaf]), 0.1, "removed")
	})
}

func TestALargeNewPackageCostsLittleButItself(t *testing.T) {
	eachClosure(t, 300, func(t *testing.T, _ *rand.Rand, recipes []recipe) {
		var total int64
		for _, r := range recipes {
			total += r.size
		}
		assert.LessOrEqual(t, rewritten(recipes, append(slices.Clone(recipes), recipe{"browser", "1.0", 2 * total, []int{0}})), 2.0/3+0.03)
	})
}

func TestRelatedImagesShareMostOfWhatTheyHaveInCommon(t *testing.T) {
	eachClosure(t, 250, func(t *testing.T, r *rand.Rand, common []recipe) {
		// Each adds a language: an interpreter, and 50 libraries that use it.
		with := func(interpreter string) []recipe {
			recipes := append(slices.Clone(common), recipe{interpreter, "3.0", 40 * megabyte, []int{0}})
			for range 50 {
				recipes = append(recipes, recipe{randomName(r), "1.0", megabyte, []int{len(common), r.IntN(len(common))}})
			}
			return recipes
		}
		// A fifth of the bytes is the image's own.
		assert.LessOrEqual(t, rewritten(with("python3"), with("nodejs")), 0.35)
	})
}

func TestDependenciesLieInLowerLayers(t *testing.T) {
	paths := pathsOf([]recipe{{"zlib", "1", 1, nil}, {"curl", "8", 9, []int{0}}, {"app", "1", 5, []int{1}}})
	assert.Equal(t, [][]Path{paths[:1], paths[1:2], paths[2:]}, group(paths, 64))
}

func TestClosuresLeaveRoomUnderDockersLimit(t *testing.T) {
	assert.Equal(t, 64, layerBudget(0))
	assert.Equal(t, 64, layerBudget(14), "a few steps more must not regroup a closure")
	for used := range 100 {
		assert.LessOrEqual(t, used+layerBudget(used), 100)
	}
	assert.Equal(t, 1, layerBudget(120))
}
