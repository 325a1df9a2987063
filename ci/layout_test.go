package ci

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imgtool/imgtool/ci/testenv"
)

func TestImportsRunOneWay(t *testing.T) {
	order := []string{"ci", "cmd", "run", "verify", "images", "layers", "shim", "internal"}
	rank := func(path string) int {
		folder, _, _ := strings.Cut(strings.TrimPrefix(path, module+"/"), "/")
		return slices.Index(order, folder)
	}
	listing := run(t, testenv.Checkout(), nil, "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	for line := range strings.Lines(listing) {
		paths := strings.Fields(line)
		assert.GreaterOrEqual(t, rank(paths[0]), 0, "%s is outside the top-level folders", paths[0])
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) {
				assert.LessOrEqual(t, rank(paths[0]), rank(imported), "%s imports %s", paths[0], imported)
			}
		}
	}
}
