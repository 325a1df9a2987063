package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const (
	checkDigests = "digests"
	digestsHold  = "the manifest, the config and every layer match their digests and sizes"
)

// readChecked reads an image and computes every digest and size itself, rather than trust its
// source.
func readChecked(ctx context.Context, reader *tree.Reader, image v1.Image, origin string) (*v1.ConfigFile, *tree.Tree, error) {
	digest, digestErr := image.Digest()
	size, sizeErr := image.Size()
	rawManifest, rawErr := image.RawManifest()
	manifest, manifestErr := image.Manifest()
	if err := cmp.Or(digestErr, sizeErr, rawErr, manifestErr); err != nil {
		return nil, nil, fmt.Errorf("reading manifest: %w", err)
	}
	rawConfig, rawErr := image.RawConfigFile()
	config, configErr := image.ConfigFile()
	if err := cmp.Or(rawErr, configErr); err != nil {
		return nil, nil, fmt.Errorf("reading config: %w", err)
	}
	if err := cmp.Or(matches("manifest", rawManifest, digest, size), matches("config", rawConfig, manifest.Config.Digest, manifest.Config.Size)); err != nil {
		return nil, nil, err
	}
	if len(manifest.Layers) != len(config.RootFS.DiffIDs) {
		return config, nil, fmt.Errorf("%w: the manifest lists %d layers and the config %d", store.ErrCorrupt, len(manifest.Layers), len(config.RootFS.DiffIDs))
	}
	files, err := reader.Read(ctx, image, origin)
	return config, files, err
}

func matches(what string, raw []byte, digest v1.Hash, size int64) error {
	gotDigest, gotSize, err := v1.SHA256(bytes.NewReader(raw))
	if err == nil && (gotDigest != digest || gotSize != size) {
		err = fmt.Errorf("%w: the %s is %s of %d bytes, and should be %s of %d", store.ErrCorrupt, what, gotDigest, gotSize, digest, size)
	}
	return err
}

func isCorrupt(err error) bool {
	layer, inLayer := errors.AsType[*tree.LayerError](err)
	return inLayer && layer.Corrupt || errors.Is(err, store.ErrCorrupt)
}

func corrupt(err error) Result {
	result := check.Failed(checkDigests, err.Error(), "copy, pull or build the image again")
	if bad, ok := errors.AsType[*tree.LayerError](err); ok {
		result.Reason, result.Layer = bad.Err.Error(), &check.Layer{Number: bad.Number, Digest: bad.Digest.String()}
	}
	// The store's errors end in a remedy of their own, for the commands that print no report.
	if at := strings.LastIndex(result.Reason, "; "); at >= 0 && strings.HasSuffix(result.Reason, " again") {
		result.Reason, result.Remedy = result.Reason[:at], result.Reason[at+len("; "):]
	}
	return result
}
