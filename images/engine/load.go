package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/dockerarchive"
	"github.com/imgtool/imgtool/images/internal/tempfile"
)

// loadedImage is an image in Podman's or Docker's storage. Its config names its tag, which is new,
// so that removing it can't touch an image of the user's or of another launch.
type loadedImage struct {
	*client
	tag     string
	config  *v1.ConfigFile
	layers  []v1.Layer
	journal *journal
	// sizes holds the unpacked size of each layer that the engine has.
	sizes []int64
	// An image either has a removal, or is kept for later commands.
	removal *removal
	kept    *keptImage
}

func (c *client) Prepare(ctx context.Context, img v1.Image) (Prepared, error) {
	config, layers, err := describeImage(img)
	if err != nil {
		return nil, err
	}
	image := &loadedImage{client: c, config: config, layers: layers, journal: c.openJournal(ctx)}
	if images, cacheErr := c.openImages(); cacheErr == nil {
		image.kept = &keptImage{images: images}
		err = image.keep(ctx)
	} else {
		err = image.loadForNow(ctx)
	}
	if err != nil {
		image.journal.close()
		return nil, err
	}
	return image, nil
}

func (p *loadedImage) Close() error {
	defer p.journal.close()
	if p.kept != nil {
		p.kept.held.Close()
		return nil
	}
	return p.removal.run()
}

// withLayer loads the image again with one more layer.
func (p *loadedImage) withLayer(ctx context.Context, layer v1.Layer) (*loadedImage, error) {
	diffID, err := layer.DiffID()
	if err != nil {
		return nil, fmt.Errorf("reading the scratch layer: %w", err)
	}
	image := &loadedImage{
		client: p.client, journal: p.journal, config: p.config.DeepCopy(),
		layers: append(slices.Clip(p.layers), layer), sizes: slices.Clip(p.sizes),
	}
	image.config.RootFS.DiffIDs = append(image.config.RootFS.DiffIDs, diffID)
	return image, image.loadForNow(ctx, p.removal)
}

// loadForNow loads the image, and arranges for it to be removed before the things in needed.
func (p *loadedImage) loadForNow(ctx context.Context, needed ...*removal) (err error) {
	p.tag = "localhost/" + uniqueName() + ":scratch"
	if p.removal, err = p.removeLater([]string{"rmi", "--no-prune", p.tag}, needed...); err != nil {
		return err
	}
	if err = p.load(ctx, p.removal.pipe); err != nil {
		_ = p.removal.run() // the engine may have taken half an archive for an empty one
	}
	return err
}

// load loads the image under its tag. The engine's client holds the files open.
func (p *loadedImage) load(ctx context.Context, files ...*os.File) error {
	known := len(p.sizes)
	archive, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		written <- p.writeArchive(ctx, writer)
		_ = writer.Close()
	}()
	cmd := p.command(ctx, "load", "--quiet")
	cmd.Stdin, cmd.ExtraFiles = archive, files
	err := runToEnd(cmd)
	_ = archive.Close()
	if writeErr := <-written; writeErr != nil && !errors.Is(writeErr, io.ErrClosedPipe) {
		return writeErr
	}
	if err != nil && known > 0 {
		// The engine has lost those layers, or wants their files all the same.
		p.sizes = nil
		return p.load(ctx, files...)
	} else if err != nil {
		return fmt.Errorf("loading the image into %s: %w", p.name, err)
	}
	return nil
}

// writeArchive writes a docker archive with uncompressed layers, which every version reads. A layer
// that the engine has is an empty file there, since engines don't open it.
func (p *loadedImage) writeArchive(ctx context.Context, w io.Writer) error {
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
		if i < len(p.sizes) {
			budget -= p.sizes[i]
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
	p.sizes = append(p.sizes, size)
	return out.AddLayer(strconv.Itoa(i), size, dockerarchive.From(io.NewSectionReader(file, 0, size)))
}
