package ci

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imgtool/imgtool/ci/testenv"
)

// A package under the top-level internal serves several floors. It counts as part of whichever
// floor imports it, which is why indirect imports are checked too.
func TestImportsRunOneWay(t *testing.T) {
	order := []string{"ci", "cmd", "run", "verify", "images", "layers", "shim"}
	floor := func(path string) string {
		folder, _, _ := strings.Cut(strings.TrimPrefix(path, module+"/"), "/")
		return folder
	}
	listing := run(t, testenv.Checkout(), nil, "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	for line := range strings.Lines(listing) {
		paths := strings.Fields(line)
		if floor(paths[0]) == "internal" {
			continue
		}
		rank := slices.Index(order, floor(paths[0]))
		assert.GreaterOrEqual(t, rank, 0, "%s is outside the top-level folders", paths[0])
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) && floor(imported) != "internal" {
				assert.LessOrEqual(t, rank, slices.Index(order, floor(imported)), "%s imports %s", paths[0], imported)
			}
		}
	}
}
