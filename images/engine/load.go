package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/dockerarchive"
	"github.com/imgtool/imgtool/images/internal/tempfile"
)

// loadedImage is an image in Podman's or Docker's storage. Its config is this process's alone, so
// that removing it can't touch an image of the user's or of another launch.
type loadedImage struct {
	*client
	tag     string
	config  *v1.ConfigFile
	layers  []v1.Layer
	removal *removal
	journal *journal
}

func (c *client) Prepare(ctx context.Context, img v1.Image) (Prepared, error) {
	config, layers, err := describeImage(img)
	if err != nil {
		return nil, err
	}
	image := &loadedImage{client: c, config: config, layers: layers, journal: c.openJournal(ctx)}
	if err := image.load(ctx, 0); err != nil {
		image.journal.close()
		return nil, err
	}
	return image, nil
}

func (p *loadedImage) Close() error {
	defer p.journal.close()
	return p.removal.run()
}

// withLayer loads the image again with one more layer.
func (p *loadedImage) withLayer(ctx context.Context, layer v1.Layer) (*loadedImage, error) {
	diffID, err := layer.DiffID()
	if err != nil {
		return nil, fmt.Errorf("reading the scratch layer: %w", err)
	}
	image := &loadedImage{client: p.client, journal: p.journal, config: p.config.DeepCopy(), layers: append(slices.Clip(p.layers), layer)}
	image.config.RootFS.DiffIDs = append(image.config.RootFS.DiffIDs, diffID)
	// Engines don't open the file of a layer that they have. No specification promises that.
	if image.load(ctx, len(p.layers), p.removal) == nil {
		return image, nil
	}
	return image, image.load(ctx, 0, p.removal)
}

// load loads the image under a new tag. It sends empty files for the first known layers, which the
// engine already has.
func (p *loadedImage) load(ctx context.Context, known int, before ...*removal) (err error) {
	p.tag = "localhost/" + uniqueName() + ":scratch"
	if p.removal, err = p.removeLater([]string{"rmi", "--no-prune", p.tag}, before...); err != nil {
		return err
	}
	archive, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		written <- p.writeArchive(ctx, writer, known)
		_ = writer.Close()
	}()
	err = p.removal.create(p.command(ctx, "load", "--quiet"), archive)
	_ = archive.Close()
	if writeErr := <-written; writeErr != nil && !errors.Is(writeErr, io.ErrClosedPipe) {
		_ = p.removal.run() // the engine may have taken half an archive for an empty one
		return writeErr
	}
	if err != nil {
		return fmt.Errorf("loading the image into %s: %w", p.name, err)
	}
	return nil
}

// writeArchive writes a docker archive with uncompressed layers, which every version reads.
func (p *loadedImage) writeArchive(ctx context.Context, w io.Writer, known int) error {
	// The launch's flags supply the rest. Volumes and health checks would make engines differ.
	config, err := json.Marshal(v1.ConfigFile{
		OS: "linux", Architecture: p.config.Architecture, Variant: p.config.Variant, RootFS: p.config.RootFS,
		Config: v1.Config{
			WorkingDir: path.Join("/", p.config.Config.WorkingDir),
			Labels:     map[string]string{"dev.deny-gate.scratch": p.tag},
		},
	})
	if err != nil {
		return err
	}
	out, err := dockerarchive.NewWriter(w, config, p.tag)
	if err != nil {
		return err
	}
	budget := maxUnpacked
	for i := range p.layers {
		if i < known {
			err = out.AddLayer(strconv.Itoa(i), 0, func(io.Writer) error { return nil })
		} else {
			err = p.writeLayer(ctx, out, i, &budget)
		}
		if err != nil {
			return fmt.Errorf("reading layer %d: %w", i+1, err)
		}
	}
	return out.Finish()
}

// writeLayer adds a layer to the archive. It goes through a file, to learn the layer's size and
// check it before any of it is sent.
func (p *loadedImage) writeLayer(ctx context.Context, out *dockerarchive.Writer, i int, budget *int64) error {
	file, err := tempfile.Unlinked()
	if err != nil {
		return err
	}
	defer file.Close()
	before := *budget
	if err := copyLayer(ctx, file, p.layers[i], p.config.RootFS.DiffIDs[i], budget); err != nil {
		return err
	}
	size := before - *budget
	return out.AddLayer(strconv.Itoa(i), size, dockerarchive.From(io.NewSectionReader(file, 0, size)))
}
