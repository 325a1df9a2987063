package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/signing"
)

const (
	spdxPredicate       = "https://spdx.dev/Document"
	provenancePredicate = "https://slsa.dev/provenance/v1"
	builderID           = "https://github.com/imgtool/imgtool"
	// buildType names the page that defines the provenance's parameters.
	buildType = builderID + "/blob/main/docs/signatures.md#provenance"
)

// SaveSigned writes the image as store.SaveSigned does, with its SLSA provenance and, if
// Options.SBOM was set, its SBOM as attestations. version is imgtool's.
func (i Image) SaveSigned(ctx context.Context, destination string, key *signing.PrivateKey, version string, progress io.Writer) error {
	provenance, err := i.provenance(version)
	if err != nil {
		return err
	}
	attestations := []store.Attestation{{PredicateType: provenancePredicate, Predicate: provenance}}
	if i.SBOM != nil {
		attestations = append(attestations, store.Attestation{PredicateType: spdxPredicate, Predicate: i.SBOM})
	}
	err = store.SaveSigned(ctx, destination, i.Platforms, key, attestations, store.Options{Progress: progress})
	if errors.Is(err, store.ErrCorrupt) {
		return fmt.Errorf("%w; remove the build cache, %s, and run the command again", err, i.cache.Dir())
	}
	return err
}

// resourceDescriptor is in-toto's description of a file or an image.
type resourceDescriptor struct {
	Name        string            `json:"name"`
	Digest      map[string]string `json:"digest,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

func (r resource) descriptor(annotations map[string]string) resourceDescriptor {
	described := resourceDescriptor{Name: r.name, Annotations: annotations}
	if algorithm, hex, ok := strings.Cut(r.digest, ":"); ok {
		described.Digest = map[string]string{algorithm: hex}
	}
	return described
}

// provenance returns a SLSA v1 predicate. It has no time and nothing of this machine, so building the
// same image again attaches nothing new.
func (i Image) provenance(version string) (json.RawMessage, error) {
	parameters := struct {
		Source    string   `json:"source"`
		Platforms []string `json:"platforms"`
		Target    string   `json:"target,omitempty"`
		BuildArgs []string `json:"buildArgs,omitempty"`
	}{Source: i.inputs.files[0].name, Target: i.inputs.target, BuildArgs: i.inputs.args}
	var dependencies []resourceDescriptor
	for _, file := range i.inputs.files {
		dependencies = append(dependencies, file.descriptor(nil))
	}
	for at, image := range i.Platforms {
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		platform := config.Platform().String()
		parameters.Platforms = append(parameters.Platforms, platform)
		for _, base := range i.inputs.bases[at] {
			dependencies = append(dependencies, base.descriptor(map[string]string{"platform": platform}))
		}
	}
	type object = map[string]any
	return json.Marshal(object{
		"buildDefinition": object{"buildType": buildType, "externalParameters": parameters, "resolvedDependencies": dependencies},
		"runDetails":      object{"builder": object{"id": builderID, "version": object{"imgtool": version}}},
	})
}
