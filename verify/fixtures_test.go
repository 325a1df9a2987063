package verify_test

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify"
)

var (
	shim = testimage.Program("amd64", "shim")
	body = "d etc | d usr | d usr/bin | s bin usr/bin | d home | d home/agent uid=1000 | f usr/bin/git " + testimage.Program("amd64", "git") +
		" | f etc/passwd root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n | f etc/group root:x:0:\nagent:x:1000:\nstaff:x:50:agent\n" +
		" | f etc/profile PATH=/usr/local/bin:/usr/bin:/bin\nfor i in /etc/profile.d/*.sh; do\n. $i\ndone\n"
)

// smallGate returns a layer with a gate's file names and tiny contents. The tests pin its digest.
func smallGate(t *testing.T, architecture, release string) v1.Layer {
	t.Helper()
	layer, err := layers.FromEntries(testimage.Spelled("d etc | d etc/profile.d | f etc/profile.d/deny-gate.sh mode=0644 : | d opt | d opt/deny-gate | d opt/deny-gate/bin" +
		" | f opt/deny-gate/bin/git " + testimage.Program(architecture, "shim") +
		" | f opt/deny-gate/bin/sandbox-egress-init " + testimage.Program(architecture, "entrypoint "+release)))
	require.NoError(t, err)
	return layer
}

// gatedWith returns an image of three layers: the body, the gate and the policy.
func gatedWith(t *testing.T, gateLayer v1.Layer, p policy.Policy) v1.Image {
	t.Helper()
	plain := testimage.WithConfig(t, testimage.FromEntries(t, testimage.Spelled(body)), func(c *v1.ConfigFile) { c.Architecture = "amd64" })
	image, err := layers.Inject(plain, gateLayer, p)
	require.NoError(t, err)
	return image
}

func gated(t *testing.T) v1.Image {
	t.Helper()
	return gatedWith(t, smallGate(t, "amd64", "1"), policy.Default())
}

func diffID(t *testing.T, layer v1.Layer) v1.Hash {
	t.Helper()
	id, err := layer.DiffID()
	require.NoError(t, err)
	return id
}

func verified(t *testing.T, options verify.Options, images ...v1.Image) *verify.Report {
	t.Helper()
	var subjects []verify.Subject
	for i, image := range images {
		subjects = append(subjects, verify.Subject{Name: "image-" + string(rune('a'+i)), Images: []v1.Image{image}})
	}
	report, err := verify.Images(t.Context(), subjects, options)
	require.NoError(t, err)
	return report
}

func pinned(t *testing.T) verify.Options {
	t.Helper()
	return verify.Options{Static: true, Gates: []v1.Hash{diffID(t, smallGate(t, "amd64", "1")), diffID(t, smallGate(t, "arm64", "1"))}}
}

func printed(t *testing.T, report *verify.Report, format string) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, report.Write(&out, format))
	return out.String()
}

// finding returns the first image's result of that check and status whose reason holds the text.
func finding(t *testing.T, report *verify.Report, status verify.Status, name, text string) verify.Result {
	t.Helper()
	for _, result := range report.Images[0].Checks {
		if result.Name == name && result.Status == status && strings.Contains(result.Reason, text) {
			return result
		}
	}
	require.Failf(t, "no such finding", "%s %s %q in\n%s", status, name, text, printed(t, report, "text"))
	return verify.Result{}
}

func withEnv(entries ...string) func(*v1.ConfigFile) {
	return func(c *v1.ConfigFile) { c.Config.Env = append(c.Config.Env, entries...) }
}

func withEntrypoint(args ...string) func(*v1.ConfigFile) {
	return func(c *v1.ConfigFile) { c.Config.Entrypoint = append(c.Config.Entrypoint, args...) }
}

func withUser(user string) func(*v1.ConfigFile) {
	return func(c *v1.ConfigFile) { c.Config.User = user }
}

func withVolume(name string) func(*v1.ConfigFile) {
	return func(c *v1.ConfigFile) { c.Config.Volumes = map[string]struct{}{name: {}} }
}

// changed returns the gated image with more layers, separated by " || ", and a change of its
// config.
func changed(t *testing.T, more string, change func(*v1.ConfigFile)) v1.Image {
	t.Helper()
	image := gated(t)
	if more != "" {
		for layer := range strings.SplitSeq(more, " || ") {
			image = testimage.WithLayer(t, image, layer)
		}
	}
	if change != nil {
		image = testimage.WithConfig(t, image, change)
	}
	return image
}
