package graph

import (
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/spec"
)

// Closure is what Nix adds in one stage.
type Closure struct {
	// Layers are images that the store StoreID holds.
	Layers []v1.Image
	// Bins go in front of PATH.
	Bins []string
	Env  map[string]string
}

// addNix adds a stage's Nix layers. They come after its packages, so that a changed closure
// installs nothing again, and before its files and run steps, which may use them.
func (g *Graph) addNix(stage spec.Stage) error {
	closure := g.in.Nix[stage.Name]
	maps.Copy(g.env, closure.Env)
	if len(closure.Bins) > 0 {
		rest := slices.DeleteFunc(strings.Split(g.env["PATH"], ":"), func(folder string) bool { return slices.Contains(closure.Bins, folder) })
		g.env["PATH"] = strings.Join(slices.Concat(closure.Bins, rest), ":")
	}
	return g.stack("nix", closure.Layers...)
}
