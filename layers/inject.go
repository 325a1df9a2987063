package layers

import (
	"archive/tar"
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/imgtool/imgtool/layers/internal/rawconfig"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
)

// The labels in which an image records its gate layer's diff ID and its policy's digest.
const (
	LabelGate   = "dev.deny-gate.layer"
	LabelPolicy = "dev.deny-gate.policy"
)

// DefaultPath is the PATH that engines give an image that sets none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Inject appends the gate layer and the policy's layer to an image, and sets its PATH, entrypoint,
// user, toolgap file and labels. The image's own layers stay as they are, and an image that already
// ends with these two gets no new ones.
func Inject(image v1.Image, gateLayer v1.Layer, p policy.Policy) (v1.Image, error) {
	original := image
	if err := p.Validate(); err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	policyLayer, err := FromEntries([]Entry{
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: "etc/", Mode: 0o755}},
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: path.Dir(gate.PolicyFile)[1:] + "/", Mode: 0o755}},
		{Header: tar.Header{Typeflag: tar.TypeReg, Name: gate.PolicyFile[1:], Mode: 0o644}, Body: p.Encode()},
	})
	if err != nil {
		return nil, err
	}
	gateID, err := gateLayer.DiffID()
	if err != nil {
		return nil, err
	}
	policyID, err := policyLayer.DiffID()
	if err != nil {
		return nil, err
	}
	file, err := image.ConfigFile()
	if err != nil {
		return nil, fmt.Errorf("reading the image's config: %w", err)
	}
	if ids := file.RootFS.DiffIDs; !slices.Equal(ids[max(0, len(ids)-2):], []v1.Hash{gateID, policyID}) {
		if image, err = Append(image, gateLayer, "imgtool: gate"); err != nil {
			return nil, err
		}
		if image, err = Append(image, policyLayer, "imgtool: policy"); err != nil {
			return nil, err
		}
	}
	if image, err = mutate.Config(image, gatedConfig(file.Config, gateID, p)); err != nil {
		return nil, err
	}
	return rawconfig.Keep(original, image)
}

// Append adds a gzip layer with a line of history. The layer takes the manifest's family of media
// types, since Podman refuses a mix.
func Append(image v1.Image, layer v1.Layer, createdBy string) (v1.Image, error) {
	manifestType, err := image.MediaType()
	if err != nil {
		return nil, err
	}
	layerType := types.OCILayer
	if manifestType == types.DockerManifestSchema2 {
		layerType = types.DockerLayer
	}
	file, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	// Tools pair history with layers by position, and some builders write no history at all.
	missing := len(file.RootFS.DiffIDs)
	for _, step := range file.History {
		if !step.EmptyLayer {
			missing--
		}
	}
	if missing > 0 {
		file = file.DeepCopy()
		file.History = append(file.History, slices.Repeat([]v1.History{{Created: file.Created}}, missing)...)
		if image, err = mutate.ConfigFile(image, file); err != nil {
			return nil, err
		}
	}
	return mutate.Append(image, mutate.Addendum{
		Layer: typedLayer{layer, layerType}, History: v1.History{Created: file.Created, CreatedBy: createdBy},
	})
}

type typedLayer struct {
	v1.Layer
	mediaType types.MediaType
}

func (l typedLayer) MediaType() (types.MediaType, error) { return l.mediaType, nil }

func gatedConfig(config v1.Config, gateID v1.Hash, p policy.Policy) v1.Config {
	folders := strings.Split(cmp.Or(lookupEnv(config.Env, "PATH"), DefaultPath), ":")
	folders = slices.DeleteFunc(folders, func(folder string) bool { return folder == gate.Bin })
	config.Env = setEnv(config.Env, "PATH", strings.Join(append([]string{gate.Bin}, folders...), ":"))

	toolgap := "/tmp/toolgap.jsonl"
	if len(p.Git.Workspaces) > 0 {
		toolgap = path.Join(p.Git.Workspaces[0], ".toolgap.jsonl")
	}
	config.Env = setEnv(config.Env, gate.EnvToolgap, cmp.Or(lookupEnv(config.Env, gate.EnvToolgap), toolgap))

	// Docker takes [""] as no entrypoint.
	if slices.Equal(config.Entrypoint, []string{""}) {
		config.Entrypoint = nil
	}
	if len(config.Entrypoint) == 0 || config.Entrypoint[0] != gate.Entrypoint {
		config.Entrypoint = append([]string{gate.Entrypoint}, config.Entrypoint...)
	}
	config.User = p.Launch.User

	labels := map[string]string{}
	maps.Copy(labels, config.Labels)
	labels[LabelGate], labels[LabelPolicy] = gateID.String(), measure.Policy(p.Encode())
	config.Labels = labels
	return config
}

// lookupEnv returns a variable's value. If it is set twice the last counts, as in engines.
func lookupEnv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// setEnv sets a variable in the place of its first entry, and removes its other entries.
func setEnv(env []string, name, value string) []string {
	named := func(entry string) bool { return entry == name || strings.HasPrefix(entry, name+"=") }
	at := slices.IndexFunc(env, named)
	if at < 0 {
		at = len(env)
	}
	return slices.Insert(slices.DeleteFunc(slices.Clone(env), named), at, name+"="+value)
}
