package layers_test

import (
	"archive/tar"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
)

func smallLayer(body string) v1.Layer {
	return must(layers.FromEntries([]layers.Entry{{Header: tar.Header{Name: "file"}, Body: []byte(body)}}))
}

func TestInjectSetsTheConfigAndKeepsTheRest(t *testing.T) {
	body := must(mutate.Config(must(random.Image(64, 2)), v1.Config{
		Env:        []string{"PATH=/old", "A=1", "PATH=/app/bin:/opt/deny-gate/bin:/bin"},
		Entrypoint: []string{"/app/start", "-v"}, Cmd: []string{"serve"}, User: "root", Labels: map[string]string{"team": "x"},
	}))
	gateLayer := smallLayer("gate")
	image := must(layers.Inject(body, gateLayer, policy.Default()))
	require.NoError(t, validate.Image(image))

	assert.Equal(t, v1.Config{
		Env:        []string{"PATH=/opt/deny-gate/bin:/app/bin:/bin", "A=1", "SANDBOX_TOOLGAP_FILE=/sandbox/workspaces/.toolgap.jsonl"},
		Entrypoint: []string{gate.Entrypoint, "/app/start", "-v"}, Cmd: []string{"serve"}, User: "1000:1000",
		Labels: map[string]string{
			"team":                 "x",
			"dev.deny-gate.layer":  must(gateLayer.DiffID()).String(),
			"dev.deny-gate.policy": measure.Policy(policy.Default().Encode()),
		},
	}, must(image.ConfigFile()).Config)
	assert.Equal(t, must(body.Manifest()).Layers, must(image.Manifest()).Layers[:2])
	assert.Equal(t, map[string]string{"team": "x"}, must(body.ConfigFile()).Config.Labels, "the body is untouched")
}

func TestInjectTwiceChangesNothingAndANewGateUpgrades(t *testing.T) {
	once := must(layers.Inject(must(random.Image(64, 1)), smallLayer("old"), policy.Default()))
	twice := must(layers.Inject(once, smallLayer("old"), policy.Default()))
	assert.Equal(t, must(once.Digest()), must(twice.Digest()))

	newGate := smallLayer("new")
	upgraded := must(must(layers.Inject(once, newGate, policy.Default())).ConfigFile())
	assert.Equal(t, must(newGate.DiffID()), upgraded.RootFS.DiffIDs[3])
	assert.Equal(t, must(newGate.DiffID()).String(), upgraded.Config.Labels[layers.LabelGate])
	assert.Equal(t, []string{gate.Entrypoint}, upgraded.Config.Entrypoint)
	assert.Contains(t, upgraded.Config.Env, "PATH="+gate.Bin+":"+layers.DefaultPath)
}

func TestInjectRefusesARootPolicy(t *testing.T) {
	root := policy.Default()
	root.Launch.User = "0"
	_, err := layers.Inject(must(random.Image(64, 1)), smallLayer("gate"), root)
	assert.ErrorContains(t, err, "never runs as root")
}

func TestAppendFollowsTheManifestsMediaTypes(t *testing.T) {
	for manifestType, want := range map[types.MediaType]types.MediaType{
		types.DockerManifestSchema2: types.DockerLayer,
		types.OCIManifestSchema1:    types.OCILayer,
	} {
		image := must(layers.Append(mutate.MediaType(must(random.Image(64, 1)), manifestType), smallLayer("x"), "x"))
		assert.Equal(t, want, must(image.Manifest()).Layers[1].MediaType)
	}
}

func TestAppendLinesHistoryUpWithTheLayers(t *testing.T) {
	body := must(random.Image(64, 2))
	config := must(body.ConfigFile())
	config.History = nil
	image := must(layers.Append(must(mutate.ConfigFile(body, config)), smallLayer("x"), "added"))
	assert.Equal(t, []v1.History{{}, {}, {CreatedBy: "added"}}, must(image.ConfigFile()).History)
}
