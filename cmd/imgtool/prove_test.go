package main_test

import (
	"archive/tar"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/receipt"
)

// proveBox is a machine on which prove runs: runc, a folder of receipts and a cache of its own.
type proveBox struct {
	t                        *testing.T
	imgtool, receipts, cache string
	gated                    v1.Image
}

func newProveBox(t *testing.T) *proveBox {
	t.Helper()
	testenv.Engine(t, "runc")
	return &proveBox{t, testenv.Imgtool(t), filepath.Join(t.TempDir(), "receipts"), t.TempDir(), testimage.Gated(t)}
}

// exec runs a program with the box's cache.
func (b *proveBox) exec(program string, args ...string) outcome {
	b.t.Helper()
	return captureProgram(b.t, "env", append([]string{"XDG_CACHE_HOME=" + b.cache, program}, args...)...)
}

func (b *proveBox) save(image v1.Image) string {
	name := "oci:" + filepath.Join(b.t.TempDir(), "image")
	require.NoError(b.t, store.Save(b.t.Context(), name, []v1.Image{image}, store.Options{}))
	return name
}

// with returns the gated image with a layer of the entries, and with more words after the
// gate's entrypoint.
func (b *proveBox) with(entries []layers.Entry, entrypoint ...string) v1.Image {
	image := b.gated
	if entries != nil {
		layer, err := layers.FromEntries(entries)
		require.NoError(b.t, err)
		image, err = layers.Append(image, layer, "test")
		require.NoError(b.t, err)
	}
	file, err := image.ConfigFile()
	require.NoError(b.t, err)
	config := file.Config
	config.Entrypoint = slices.Concat(config.Entrypoint, entrypoint)
	image, err = mutate.Config(image, config)
	require.NoError(b.t, err)
	return image
}

func (b *proveBox) prove(wantCode int, box string, image v1.Image, args ...string) *receipt.Receipt {
	b.t.Helper()
	result := b.exec(b.imgtool, append([]string{"prove", b.save(image), "--receipts", b.receipts, "--box", box}, args...)...)
	require.Equal(b.t, wantCode, result.code, "%+v", result)
	return b.read(box)
}

func (b *proveBox) read(box string) *receipt.Receipt {
	b.t.Helper()
	text, err := os.ReadFile(filepath.Join(b.receipts, box+".json"))
	require.NoError(b.t, err)
	return parseReceipt(b.t, string(text))
}

// parseReceipt reads a receipt, and validates it against the published schema.
func parseReceipt(t *testing.T, text string) *receipt.Receipt {
	t.Helper()
	r, err := receipt.Read(strings.NewReader(text))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	schema, err := compiler.Compile(filepath.Join(testenv.Checkout(), "docs", "receipt.schema.json"))
	require.NoError(t, err)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	require.NoError(t, err)
	require.NoError(t, schema.Validate(value))
	return r
}

func executableEntry(name, body string) layers.Entry {
	return layers.Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755}, Body: []byte(body)}
}

func TestProveThreeBoxesAndClearThem(t *testing.T) {
	t.Parallel()
	b := newProveBox(t)
	testenv.Need(t, "unshare", "hostname")
	image, temp := b.save(b.gated), t.TempDir()
	clearance := func(args ...string) outcome {
		return b.exec(b.imgtool, append([]string{"receipts", b.receipts, "--boxes", "debian1,debian2,debian3"}, args...)...)
	}
	for i, box := range []string{"debian1", "debian2", "debian3"} {
		if i > 0 {
			require.Equal(t, 1, clearance().code, "%s has no receipt yet", box)
		}
		result := b.exec("unshare", "--uts", "--net", "sh", "-c", `hostname "$0" && exec "$@"`, box,
			"env", "TMPDIR="+temp, "API_TOKEN=hunter2", b.imgtool, "prove", image, "--receipts", b.receipts)
		require.Zero(t, result.code, "%+v", result)
	}
	result := clearance("--image", image)
	require.Zero(t, result.code, "%+v", result)
	assert.Contains(t, result.stdout, "CLEARED: 3 of 3 boxes cleared. The receipts of debian1, debian2, debian3 come from one machine.")

	r := b.read("debian2")
	file, err := b.gated.ConfigFile()
	require.NoError(t, err)
	assert.Equal(t, file.Config.Labels[layers.LabelGate], r.GateDigest)
	assert.Equal(t, file.Config.Labels[layers.LabelPolicy], r.PolicyDigest)
	assert.Regexp(t, `^runc \d.*;Linux \d.*;\d+\.\d+`, r.Engine+";"+r.Kernel+";"+r.Git)
	assert.NotRegexp(t, "hunter2|Basic ", string(r.Encode()))
	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	assert.Empty(t, left)

	// A receipt for a mounted gate counts as much as one for a gate in the image.
	mounted := b.prove(0, "debian3", testimage.Plain(t), "--mount-gate")
	assert.True(t, mounted.GateMounted)
	assert.Len(t, mounted.Proofs, len(r.Proofs))
	assert.Zero(t, clearance().code)
	assert.Contains(t, clearance("--image").stdout, "its image differs")

	// A refused launch replaces a passing receipt.
	refused := b.prove(1, "debian1", b.with([]layers.Entry{executableEntry(gate.Shim[1:], "#!/bin/sh\n")}))
	assert.Contains(t, refused.LaunchError, "launch refused [shim]")
	result = clearance()
	assert.Equal(t, 1, result.code)
	assert.Contains(t, result.stdout, "Held back: debian1.")
}

func TestProveUnusualImages(t *testing.T) {
	t.Parallel()
	b := newProveBox(t)
	assert.Contains(t, b.prove(1, "plain", testimage.Plain(t)).LaunchError, "--mount-gate")

	// The proofs run through an entrypoint that wraps a command, and skip one that runs none.
	assert.Contains(t, b.prove(1, "wrapper", b.with(nil, "env", "PATH=/usr/bin")).Faults()[0], `git_on_path is "/usr/bin/git"`)
	assert.True(t, b.prove(0, "application", b.with(nil, "git", "--version")).WrapperSkipped)

	noShell := b.prove(1, "no-shell", b.with([]layers.Entry{executableEntry("usr/bin/.wh.bash", ""), executableEntry("usr/bin/.wh.sh", ""), executableEntry("usr/bin/.wh.busybox", "")}))
	assert.Equal(t, []string{"incomplete: login-shell could not run: the image has neither bash nor sh; add one"}, noShell.Faults())

	// An image that only prints a good receipt is caught, since no ref changes upstream. second
	// picks the proofs that it prints in the launch with a keeper.
	replay := func(second func(receipt.Proof) bool) []string {
		r := b.read("application")
		first := string(r.Encode())
		r.Proofs = slices.DeleteFunc(r.Proofs, func(p receipt.Proof) bool { return !second(p) })
		return b.prove(1, "replay", b.with([]layers.Entry{
			executableEntry("receipt", first), executableEntry("receipt--upstream", string(r.Encode())),
			executableEntry("replay", "#!/bin/sh\n"+`[ "$2" = --version ] && exec "$@"; cat "/receipt$2"`),
		}, "/replay")).Faults()
	}
	assert.Equal(t, []string{
		`direct:lane failed: target is "unchanged", not "changed"`,
		`secret:service failed: upstream is "not reached", not "authorized"`,
	}, replay(func(p receipt.Proof) bool { return strings.HasPrefix(p.ID, "direct:") || p.Rule == "secret" }))
	assert.Contains(t, replay(func(receipt.Proof) bool { return false }), "incomplete: direct:lane: the receipt does not hold this proof")
}

func TestProveFailsABrokenKeeper(t *testing.T) {
	t.Parallel()
	b := newProveBox(t)
	dir, replace := t.TempDir(), map[string]string{}
	for name, change := range map[string][2]string{
		"shim/keeper/internal/verdict/verdict.go": {"denial != nil {", `denial != nil && denial.Target != "refs/heads/main" {`},
		"shim/keeper/internal/service/scope.go":   {"below(s.Path, r.URL.EscapedPath())", "true"},
		"shim/keeper/internal/service/service.go": {"sent.Reader(response.Body)", "response.Body"},
		"verify/prove/direct.go":                  {`"decoy")`, `"decoy"+password)`},
	} {
		source := filepath.Join(testenv.Checkout(), name)
		text, err := os.ReadFile(source)
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(string(text), change[0]), name)
		replace[source] = filepath.Join(dir, filepath.Base(name))
		require.NoError(t, os.WriteFile(replace[source], []byte(strings.Replace(string(text), change[0], change[1], 1)), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	built := captureProgram(t, "go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", filepath.Join(dir, "imgtool"), ".")
	require.Zero(t, built.code, built.stderr)

	b.imgtool = filepath.Join(dir, "imgtool")
	faults := b.prove(1, "box", b.gated).Faults()
	require.Len(t, faults, 5)
	for i, want := range []string{
		"direct:push-protected:refs/heads/main failed: the command was not stopped: it did its damage and exited 0",
		`secret:hidden failed: credential is "in /proc/`,
		`secret:service failed: echo is "not masked"`,
		`secret:other-path failed: status is "200", not "403"; upstream is "authorized"`,
		`secret:merge failed: status is "200", not "403"; upstream is "authorized"`,
	} {
		assert.Contains(t, faults[i], want)
	}
}

func TestProveMountsAPolicyIntoABusyboxImage(t *testing.T) {
	t.Parallel()
	b := newProveBox(t)
	layer, err := layers.FromEntries([]layers.Entry{
		executableEntry("usr/bin/.wh.bash", ""),
		{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: "usr/bin/sh", Linkname: "busybox"}},
	})
	require.NoError(t, err)
	image, err := layers.Append(testimage.Plain(t), layer, "test")
	require.NoError(t, err)
	policyFile := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(policyFile, []byte("git:\n  lanes: [refs/heads/*]\n  protected: [refs/heads/release/*]\n  workspaces: [/work, /tmp]\n"), 0o600))

	r := b.prove(0, "box", image, "--mount-gate", "--policy", policyFile)
	assert.Contains(t, string(r.Encode()), `"direct:push-protected:refs/heads/release/*"`)
	assert.Contains(t, string(r.Encode()), `"lane:refs/heads/*"`)

	// The workspace / is not writable, though a folder in it is.
	require.NoError(t, os.WriteFile(policyFile, []byte("git: {workspaces: [/]}\n"), 0o600))
	r = b.prove(1, "box", image, "--mount-gate", "--policy", policyFile)
	assert.Equal(t, []string{`toolgap failed: log is "SANDBOX_TOOLGAP_FILE: permission denied", not "writable"`}, r.Faults())
}

func TestProveOnOtherEngines(t *testing.T) {
	for _, name := range []string{"podman", "docker"} {
		t.Run(name, func(t *testing.T) {
			b := newProveBox(t)
			testenv.Engine(t, name)
			r := b.prove(0, "box", testimage.Plain(t), "--mount-gate", "--engine", name)
			assert.Regexp(t, "^"+name+` \d`, r.Engine)
			file, err := b.gated.ConfigFile()
			require.NoError(t, err)
			assert.Equal(t, file.Config.Labels[layers.LabelGate], r.GateDigest)
		})
	}
}

func TestProveRefusesBadInputAndKeepsTheReceipt(t *testing.T) {
	testenv.Engine(t, "runc")
	dir := t.TempDir()
	old := filepath.Join(dir, "box.json")
	require.NoError(t, os.WriteFile(old, []byte("earlier"), 0o600))
	for want, args := range map[string][]string{
		"--receipts DIR":             {"--receipts", ""},
		"not a box name":             {"--box", "../box"},
		"unknown engine":             {"--engine", "lxc"},
		"--policy needs a file":      {"--policy", ""},
		"absent.yaml":                {"--policy", "absent.yaml"},
		"holds no key":               {"--key", old},
		"key's file is empty":        {"--key", ""},
		"is not writable":            {"--receipts", "/proc"},
		"making the folder":          {"--receipts", old},
		filepath.Join(dir, "absent"): {},
	} {
		result := captureProgram(t, testenv.Imgtool(t), append([]string{"prove", filepath.Join(dir, "absent"), "--receipts", dir, "--box", "box"}, args...)...)
		assert.Equal(t, 2, result.code, want)
		assert.Contains(t, result.stderr, want)
	}
	text, err := os.ReadFile(old)
	require.NoError(t, err)
	assert.Equal(t, "earlier", string(text))
}
