package gitshim_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// The tools keep their caches outside the workspace. Each is told to stay offline, and the tests
// have no network besides.
func TestToolsThatCallGit(t *testing.T) {
	const library = `echo '{"name": "lib", "version": "1.0.0"}' >package.json; echo 'module example.com/origin.git' >go.mod
		git add -A; git commit -qm library; git tag v1.0.0; git push -q origin v1.0.0
		set_to --global url.$HUB/origin.git.insteadOf https://example.com/origin; mkdir ../user`
	for tool, script := range map[string]string{
		"git-lfs": `git lfs install; git lfs track '*.bin'; echo large >a.bin; git add -A; git commit -qm large
			git remote set-url origin file://$HUB/origin.git; git push
			git clone -b wip/a file://$HUB/origin.git ~/copy; grep -x large ~/copy/a.bin`,
		"npm": `cd ../user; echo {} >package.json
			npm install --offline --no-audit --no-fund --no-update-notifier "git+file://$HUB/origin.git#v1.0.0"
			test -f node_modules/lib/top.txt`,
		"go": `cd ../user; export GOTOOLCHAIN=local GOPROXY=off GOSUMDB=off GOPRIVATE=example.com; go telemetry off
			go mod download example.com/origin.git@v1.0.0; test -f ~/go/pkg/mod/example.com/origin.git@v1.0.0/top.txt`,
	} {
		t.Run(tool, func(t *testing.T) {
			testenv.Need(t, tool)
			program, err := exec.LookPath(tool)
			require.NoError(t, err)
			prepare(t, inside, library)
			got := run(t, gatedPath+":"+filepath.Dir(program), inside, "set -e; "+script)
			require.Zero(t, got.Code, got.Stderr)
			assert.Empty(t, records(t))
		})
	}
}
