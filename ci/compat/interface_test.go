package compat

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

const module = "github.com/imgtool/imgtool"

func TestTheExportedAPIOnlyGrows(t *testing.T) {
	testenv.Slow(t, "builds apidiff")
	apidiff := shell{T: t, dir: testenv.Checkout()}.ok("go", "tool", "-modfile", "ci/tools/apidiff.mod", "-n", "apidiff")
	export := func(t *testing.T, source string) string {
		path := filepath.Join(t.TempDir(), "api")
		shell{T: t, dir: source, env: []string{trimpath}}.ok(apidiff, "-m", "-w", path, module)
		return path
	}
	now := export(t, testenv.Checkout())
	eachRelease(t, func(t *testing.T, old built) {
		// apidiff exits 0 whatever it finds. It leaves out internal packages itself.
		notAPI := regexp.MustCompile(`^- (\./|package ` + regexp.QuoteMeta(module) + `/)(ci|cmd)/`)
		for line := range strings.Lines(shell{T: t}.ok(apidiff, "-m", "-incompatible", export(t, old.source), now)) {
			// A new rule raises this one by design.
			if strings.HasPrefix(line, "- ./shim/receipt.Version: value changed") {
				continue
			}
			assert.Regexp(t, notAPI, line, "an incompatible change")
		}
	})
}

func TestEveryCommandAndFlagStays(t *testing.T) {
	commands := regexp.MustCompile(`(?m)^  ([a-z]+)  `)
	flags := regexp.MustCompile(`(?m)^ +((-\w, )?--[a-z-]+)`)
	eachRelease(t, func(t *testing.T, old built) {
		sh, imgtool, seen := shell{T: t}, testenv.Imgtool(t), 0
		var compare func(command ...string)
		compare = func(command ...string) {
			help := func(program string) string { return sh.ok(append([]string{program, "help"}, command...)...) }
			before, now := help(old.imgtool), help(imgtool)
			assert.Contains(t, now, "Usage:\n  "+strings.Join(append([]string{"imgtool"}, command...), " "))
			for _, flag := range flags.FindAllStringSubmatch(before, -1) {
				assert.Contains(t, now, " "+flag[1]+" ", "imgtool %s", command)
				seen++
			}
			_, list, _ := strings.Cut(before, "Available Commands:")
			for _, sub := range commands.FindAllStringSubmatch(list, -1) {
				compare(append(command[:len(command):len(command)], sub[1])...)
			}
		}
		compare()
		require.Greater(t, seen, 50, "the help was not understood")
	})
}

func TestTheListedGatesAreTheReleases(t *testing.T) {
	eachRelease(t, func(t *testing.T, old built) {
		sh := shell{T: t}
		for _, architecture := range []string{"amd64", "arm64"} {
			assert.Equal(t, old.Gates[architecture], sh.ok(old.imgtool, "layer", "--arch", architecture))
		}
	})
}
