package engine

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/internal/decompress"
)

// maxUnpacked limits the bytes that all layers of one image unpack to.
var maxUnpacked int64 = 128 << 30

// describeImage returns the config and the layers that its diff IDs name.
func describeImage(img v1.Image) (*v1.ConfigFile, []v1.Layer, error) {
	config, err := img.ConfigFile()
	if err != nil {
		return nil, nil, fmt.Errorf("reading the image's config: %w", err)
	}
	if config.OS != "" && config.OS != "linux" {
		return nil, nil, fmt.Errorf("the image is for %q; only Linux images can be run", config.OS)
	}
	if len(config.RootFS.DiffIDs) == 0 {
		return nil, nil, errors.New("the image has no layers, so there is nothing to run")
	}
	layers, err := img.Layers()
	if err != nil {
		return nil, nil, fmt.Errorf("listing the image's layers: %w", err)
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return nil, nil, fmt.Errorf("the image has %d layers but its config lists %d; fetch or build it again", len(layers), len(config.RootFS.DiffIDs))
	}
	return config, layers, nil
}

// copyLayer writes a layer's tar stream and subtracts its size from budget. What it wrote can be
// trusted only if it returns no error.
func copyLayer(ctx context.Context, w io.Writer, layer v1.Layer, diffID v1.Hash, budget *int64) error {
	digest, err := layer.Digest()
	if err != nil {
		return err
	}
	blob, err := layer.Compressed()
	if err != nil {
		return err
	}
	defer blob.Close()
	blobSum, tarSum := sha256.New(), sha256.New()
	stream, err := decompress.Stream(io.TeeReader(blob, blobSum))
	if err != nil {
		return err
	}
	defer stream.Close()
	guard := writerFunc(func(p []byte) (int, error) {
		*budget -= int64(len(p))
		if *budget < 0 {
			return 0, fmt.Errorf("it takes the image past the limit of %d GiB unpacked; make the image smaller", maxUnpacked>>30)
		}
		return len(p), ctx.Err()
	})
	out := bufio.NewWriterSize(io.MultiWriter(guard, tarSum, w), 256<<10)
	if _, err := io.Copy(out, stream); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if err := matches(blobSum, digest, "digest"); err != nil {
		return err
	}
	return matches(tarSum, diffID, "diff ID")
}

func matches(sum hash.Hash, want v1.Hash, kind string) error {
	if got := fmt.Sprintf("sha256:%x", sum.Sum(nil)); got != want.String() {
		return fmt.Errorf("its %s is %s, not %s; fetch or build the image again", kind, got, want)
	}
	return nil
}
