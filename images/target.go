package images

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/imgtool/imgtool/images/internal/base"
	"github.com/imgtool/imgtool/images/internal/buildkit"
	"github.com/imgtool/imgtool/images/internal/dpkg"
	"github.com/imgtool/imgtool/images/internal/graph"
	"github.com/imgtool/imgtool/images/internal/lockfile"
	"github.com/imgtool/imgtool/images/internal/nix"
)

const osRelease = "/etc/os-release"

// target is the build of one source for one platform: its inputs, and its results so far.
type target struct {
	*source
	platform v1.Platform
	// locked is what the image must be made of, under --locked.
	locked   *lockfile.Platform
	fullBase bool
	// listPackages requests the list of the image's installed packages.
	listPackages bool
	// finish receives the body, which is the image without the gate. If finish is nil, no layer is
	// exported.
	finish func(ctx context.Context, body v1.Image) error

	dockerfileJob buildkit.Job
	// pulled are the images that the Dockerfile starts from.
	pulled []string

	base     v1.Image
	nix      *nix.Result
	graph    *graph.Graph
	job      buildkit.Job
	packages []dpkg.Package
	steps    []lockfile.Step
	release  []byte
}

func targetsOf(s *source, targets []*target) []*target {
	return slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.source != s })
}

// filesToRead lists the files to read from the solved graph, in the order that verify expects.
func (t *target) filesToRead() []buildkit.File {
	var files []buildkit.File
	for _, check := range t.graph.Checks {
		files = append(files, buildkit.File{State: check.State, Path: check.Path})
	}
	return append(files, t.packageFiles()...)
}

// verify checks a solved target against its graph's checks and its lock.
func (t *target) verify(files [][]byte) error {
	for i, check := range t.graph.Checks {
		if err := check.Verify(files[i]); err != nil {
			return err
		}
	}
	t.parsePackageFiles(files[len(t.graph.Checks):])
	if t.locked == nil {
		return nil
	}
	if err := t.locked.Verify(t.packages); err != nil {
		return fmt.Errorf("%s: %w", t.spec.Name, err)
	}
	return nil
}

// packageFiles lists the files that say what is installed, in the order that parsePackageFiles
// expects.
func (t *target) packageFiles() []buildkit.File {
	if !t.listPackages || len(t.graph.Installs) == 0 {
		return nil
	}
	files := []buildkit.File{{State: t.graph.State, Path: dpkg.StatusFile}, {State: t.graph.State, Path: osRelease}}
	for _, install := range t.graph.Installs {
		files = append(files, buildkit.File{State: install.Before, Path: dpkg.StatusFile}, buildkit.File{State: install.After, Path: dpkg.StatusFile})
	}
	return files
}

func (t *target) parsePackageFiles(files [][]byte) {
	if len(files) == 0 {
		return
	}
	t.packages, t.release = dpkg.Installed(files[0]), files[1]
	for i, install := range t.graph.Installs {
		before, after := files[2+2*i], files[3+2*i]
		t.steps = append(t.steps, lockfile.Step{Stage: install.Stage, Before: dpkg.Installed(before), After: dpkg.Installed(after)})
	}
}

func (t *target) lock() (lockfile.Platform, error) {
	digest, err := t.base.Digest()
	return lockfile.Platform{
		Platform: t.platform.String(), Base: digest.String(),
		Packages: lockfile.Attribute(t.packages, t.steps), Nix: lockfile.NixOf(t.nix),
	}, err
}

// body assembles the image without the gate, from the layers and the graph's config.
func (t *target) body(layers []v1.Layer, created time.Time) (v1.Image, error) {
	img, err := mutate.ConfigFile(base.Empty(), &v1.ConfigFile{
		OS: t.platform.OS, Architecture: t.platform.Architecture, Created: v1.Time{Time: created},
		RootFS: v1.RootFS{Type: "layers"}, Config: t.graph.Config,
	})
	if err != nil {
		return nil, err
	}
	additions := make([]mutate.Addendum, len(layers))
	for i, layer := range layers {
		mediaType, err := layer.MediaType()
		if err != nil {
			return nil, err
		}
		additions[i] = mutate.Addendum{
			Layer: layer, MediaType: ociType(mediaType),
			History: v1.History{Created: v1.Time{Time: created}, CreatedBy: t.graph.Layers[i].CreatedBy},
		}
	}
	return mutate.Append(img, additions...)
}

// ociType returns the OCI media type that matches a base layer's Docker one, since Podman refuses
// an image that mixes the two.
func ociType(mediaType types.MediaType) types.MediaType {
	switch mediaType {
	case types.DockerLayer:
		return types.OCILayer
	case types.DockerUncompressedLayer:
		return types.OCIUncompressedLayer
	default:
		return mediaType
	}
}
