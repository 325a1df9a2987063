package lockfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/images/internal/nix"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

// Nix is what one platform's image took from Nix.
type Nix struct {
	// Roots are the store paths that the entries of nix gave, by stage.
	Roots map[string][]string `json:"roots"`
	// Paths holds the NAR hash of each store path of their closure.
	Paths map[string]string `json:"paths"`
}

// NixOf returns the record of a result, and nil for none.
func NixOf(result *nix.Result) *Nix {
	if result == nil {
		return nil
	}
	n := &Nix{Roots: result.Roots, Paths: map[string]string{}}
	for _, p := range result.Paths {
		n.Paths[p.Path] = p.NarHash
	}
	return n
}

// NixPins returns the roots that each stage must have.
func (p *Platform) NixPins() map[string][]string { return cmp.Or(p.Nix, &Nix{}).Roots }

// VerifyNix returns an error unless a result has exactly the locked paths. A derivation that
// doesn't build reproducibly gives other contents under the same path.
func (p *Platform) VerifyNix(result *nix.Result) error {
	locked, found := cmp.Or(p.Nix, &Nix{}).Paths, NixOf(result).Paths
	all := maps.Clone(found)
	maps.Copy(all, locked)
	differing := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(path string) bool { return locked[path] == found[path] })
	if len(differing) == 0 {
		return nil
	}
	const shown = 5
	return fmt.Errorf("the lock is stale: %d store paths don't have the locked contents, among them %s; fetch the locked ones with nix copy, or run imgtool lock",
		len(differing), strings.Join(differing[:min(len(differing), shown)], ", "))
}

// check refuses anything but store paths, since these values are passed to Nix.
func (n *Nix) check(doc *yamlfile.Doc, key string) error {
	if n == nil {
		return nil
	}
	for _, path := range slices.AppendSeq(entries(n.Roots), maps.Keys(n.Paths)) {
		if !nix.IsStorePath(path) {
			return doc.Errorf(key, "%q is not a store path", path)
		}
	}
	return nil
}

// entries lists all stages' entries.
func entries(byStage map[string][]string) []string {
	var all []string
	for _, stage := range slices.Sorted(maps.Keys(byStage)) {
		all = append(all, byStage[stage]...)
	}
	return all
}
