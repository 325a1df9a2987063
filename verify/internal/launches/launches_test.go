package launches

import (
	"archive/tar"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify/internal/check"
)

var (
	controls = []string{"launch-control", "launch-login-shell", "launch-interactive-shell", "launch-push-denied"}
	masks    = []string{
		"mask-shim-removed", "mask-shim-not-executable", "mask-shim-pass-through", "mask-shim-exits-0",
		"mask-git-earlier-on-path", "mask-path-overridden", "mask-real-git-removed", "mask-policy-corrupt", "mask-live-interface",
	}
)

// openEngine opens an engine with a new cache folder. Build the gate first, or it is built again
// there.
func openEngine(t *testing.T, name string) engine.Engine {
	t.Helper()
	testenv.Engine(t, name)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	eng, err := engine.Open(t.Context(), name)
	require.NoError(t, err)
	return eng
}

func prepare(t *testing.T, eng engine.Engine, img v1.Image) engine.Prepared {
	t.Helper()
	prepared, err := eng.Prepare(t.Context(), img)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, prepared.Close()) })
	return prepared
}

// launchAll returns the names of the results by status, and their reasons by name.
func launchAll(t *testing.T, eng engine.Engine, img v1.Image, p policy.Policy) (map[check.Status][]string, map[string]string) {
	t.Helper()
	results, err := Run(t.Context(), prepare(t, eng, img), img, p)
	require.NoError(t, err)
	names, reasons := map[check.Status][]string{}, map[string]string{}
	for _, result := range results {
		names[result.Status], reasons[result.Name] = append(names[result.Status], result.Name), result.Reason
	}
	return names, reasons
}

func withFile(t *testing.T, img v1.Image, name, body string) v1.Image {
	t.Helper()
	layer, err := layers.FromEntries([]layers.Entry{{Header: tar.Header{Name: name[1:], Mode: 0o755}, Body: []byte(body)}})
	require.NoError(t, err)
	img, err = layers.Append(img, layer, "test")
	require.NoError(t, err)
	return img
}

// withoutShell returns an image with no /usr and no program but git, in a Nix store behind a linked
// folder. Its own entrypoint would never run a command.
func withoutShell(t *testing.T) (v1.Image, policy.Policy) {
	t.Helper()
	git, err := exec.LookPath("git")
	require.NoError(t, err)
	const store = "/nix/store/00000000000000000000000000000000-git"
	files := &testimage.Files{}
	files.Program(t, git, store+"/bin/git")
	files.Symlink("/bin", store+"/bin")
	for i := range files.Entries {
		files.Entries[i].Name = strings.TrimPrefix(files.Entries[i].Name, "usr/")
	}
	var entries []layers.Entry
	for _, entry := range files.Entries {
		if entry.Name != "usr" {
			entries = append(entries, entry)
		}
	}
	img, err := mutate.Config(testimage.FromEntries(t, entries), v1.Config{Entrypoint: []string{"/bin/git", "daemon"}})
	require.NoError(t, err)
	p := policy.Default()
	p.Git.Real = "/bin/git"
	gateLayer, err := layers.Gate(t.Context(), runtime.GOARCH)
	require.NoError(t, err)
	img, err = layers.Inject(img, gateLayer, p)
	require.NoError(t, err)
	return img, p
}

func TestOnEveryEngine(t *testing.T) {
	gated := testimage.Gated(t)
	careless := withFile(t, gated, gate.Entrypoint, "#!/bin/sh\nexec \"$@\"\n")
	bare, barePolicy := withoutShell(t)
	for _, name := range []string{"runc", "podman", "docker"} {
		t.Run(name, func(t *testing.T) {
			eng := openEngine(t, name)
			names, reasons := launchAll(t, eng, bare, barePolicy)
			assert.Equal(t, map[check.Status][]string{
				check.Pass: append([]string{controls[0], controls[3]}, masks...), check.Warn: {"launch-entrypoint"},
			}, names, reasons)

			names, reasons = launchAll(t, eng, careless, policy.Default())
			assert.Equal(t, map[check.Status][]string{check.Pass: controls, check.Fail: masks}, names, reasons)
			for _, mask := range masks {
				assert.Contains(t, reasons[mask], "the command ran")
			}
		})
	}
}

func TestFaultyGates(t *testing.T) {
	gated := testimage.Gated(t)
	eng := openEngine(t, "runc")
	const refuse = `echo "sandbox-egress-init: launch refused [shim]: no. Remedy: none" >&2; exit 12`
	all := slices.Concat(controls, masks)
	for name, test := range map[string]struct {
		file, script string
		failed       []string
		reason       string
	}{
		"sound":            {"/etc/motd", "", nil, ""},
		"always 12":        {gate.Entrypoint, "exit 12", all, "names no check"},
		"always refuses":   {gate.Entrypoint, refuse, all, "without the mask either"},
		"refuses too late": {gate.Entrypoint, `"$@"; code=$?; test -e ` + gate.Shim + " && exit $code; " + refuse, masks, "the command ran"},
		"wrong exit code":  {gate.Entrypoint, `test -e ` + gate.Shim + ` && exec "$@"; ` + refuse + "3", masks, "must exit 12"},
		"wrong check":      {gate.Entrypoint, `test -e ` + gate.Shim + ` && exec "$@"; ` + strings.Replace(refuse, "shim", "egress", 1), masks, "egress, not shim"},
		// Each mask must slip past the checks that are too weak for it, or it would prove nothing.
		"trusts the self-test": {gate.Entrypoint, gate.Shim + ` --deny-gate-selftest >/dev/null 2>&1 && exec "$@"; ` + refuse, masks[3:], "the command ran"},
		"profile resets PATH":  {"/etc/profile.d/zz.sh", "PATH=/usr/bin", controls[1:3], "git is /usr/bin/git"},
		"profile exits 127":    {"/etc/profile.d/zz.sh", "case $- in *i*) ;; *) exit 127 ;; esac", controls[1:2], "end the shell before"},
		"profile exits 0":      {"/etc/profile.d/zz.sh", "case $- in *i*) ;; *) exit 0 ;; esac", controls[1:2], "end the shell before"},
		"bashrc computes PATH": {"/home/agent/.bashrc", `eval "$(echo PATH=/usr/bin)"`, controls[2:3], "under bash -i, where git is /usr/bin/git"},
		"prompt sets PATH":     {"/home/agent/.bashrc", "PROMPT_COMMAND=PATH=/usr/bin", controls[2:3], "under bash -i"},
		"alias":                {"/home/agent/.bashrc", "alias git=/usr/bin/git", controls[2:3], "alias git="},
		"harmless alias":       {"/home/agent/.bashrc", "alias git='git -c color.ui=always'", nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			names, reasons := launchAll(t, eng, withFile(t, gated, test.file, "#!/bin/sh\n"+test.script+"\n"), policy.Default())
			assert.Equal(t, test.failed, names[check.Fail], reasons)
			assert.Len(t, names[check.Pass], len(all)-len(test.failed), reasons)
			for _, failed := range test.failed {
				if !strings.HasPrefix(failed, "launch-") || len(test.failed) == 1 {
					assert.Contains(t, reasons[failed], test.reason)
					break
				}
			}
		})
	}
}

func TestAnEntrypointMayTakeItsCommandInAnyWay(t *testing.T) {
	eng := openEngine(t, "runc")
	for _, entrypoint := range [][]string{{"sh", "-c", "exec $@", "-"}, {"sh", "-c", `echo motd; eval "$@"; true`, "-"}, {"sh", "-ec"}} {
		l := launcher{prepared: prepare(t, eng, testimage.Gated(t)), entrypoint: []string{gate.Entrypoint}}
		results := l.asItStarts(t.Context(), append([]string{gate.Entrypoint}, entrypoint...))
		require.Len(t, results, 3)
		for _, result := range results {
			assert.Equal(t, check.Pass, result.Status, "%q: %s", entrypoint, result.Reason)
		}
	}
}

func TestShimThatLetsThePushThrough(t *testing.T) {
	img := withFile(t, testimage.Gated(t), gate.Entrypoint, "#!/bin/sh\nexec \"$@\"\n")
	img = withFile(t, img, gate.Shim, "#!/bin/sh\nexec /usr/bin/git \"$@\"\n")
	names, reasons := launchAll(t, openEngine(t, "runc"), img, policy.Default())
	assert.Equal(t, controls[:1], names[check.Pass], reasons)
	assert.Contains(t, names[check.Fail], "launch-push-denied")
}

func TestForeignImageGetsNoVerdict(t *testing.T) {
	gated := testimage.Gated(t)
	eng := openEngine(t, "runc")
	for entrypoint, want := range map[string]string{
		"\x7fELF for another machine":        "exec format error",
		"#!/bin/sh\necho emulator; exit 139": "riscv64 image doesn't start",
	} {
		img := withFile(t, gated, gate.Entrypoint, entrypoint)
		config, err := img.ConfigFile()
		require.NoError(t, err)
		config.Architecture = "riscv64"
		img, err = mutate.ConfigFile(img, config)
		require.NoError(t, err)
		results, err := Run(t.Context(), prepare(t, eng, img), img, policy.Default())
		require.ErrorContains(t, err, want)
		assert.Empty(t, results)
	}
}
