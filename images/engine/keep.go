package engine

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/engine/internal/kept"
	"github.com/imgtool/imgtool/internal/cache"
)

const maxLoadedImages = 8

// imageRecord is what the cache knows of an image that stays in Podman or Docker. Containers are
// made from the ID, since anybody who can use the engine can move the tag.
type imageRecord struct {
	Tag, ID string
	DiffIDs []v1.Hash
	Sizes   []int64
}

// keptImage holds an image's record, so that no other process removes the image.
type keptImage struct {
	images *kept.Cache[imageRecord]
	mu     sync.Mutex
	held   kept.Entries[imageRecord]
}

// openImages opens the records of this engine. An image that loses its record is removed.
func (c *client) openImages() (*kept.Cache[imageRecord], error) {
	dir, err := cache.Path(loadedFolder, c.folderName())
	if err != nil {
		return nil, err
	}
	images, err := kept.Open[imageRecord](dir, maxLoadedImages, os.RemoveAll)
	if err != nil {
		return nil, err
	}
	images.Changed = func(ctx context.Context) error {
		tags, err := c.keptTags(ctx)
		records := images.Values()
		for _, tag := range tags {
			if !slices.ContainsFunc(records, func(r imageRecord) bool { return r.Tag == tag }) {
				err = errors.Join(err, runToEnd(c.command(ctx, "rmi", "--no-prune", tag)))
			}
		}
		return err
	}
	return images, nil
}

// repository names the images of this cache, apart from those of others that share the engine.
func repository() string {
	root, _ := cache.Path()
	host, _ := os.Hostname()
	return fmt.Sprintf("localhost/imgtool-cache-%.6x", sha256.Sum256(fmt.Appendln(nil, host, root)))
}

// keptTags asks the engine which images it has of this cache's.
func (c *client) keptTags(ctx context.Context) ([]string, error) {
	name := repository()
	out, err := c.output(ctx, "images", "--format", "{{.Repository}}:{{.Tag}}", name)
	// Podman also lists the other tags of those images.
	foreign := func(tag string) bool { return !strings.HasPrefix(tag, name+":") }
	return slices.DeleteFunc(strings.Fields(string(out)), foreign), err
}

// keep loads the image, unless the cache has a record of it. It doesn't ask whether the engine still
// has the image: withImage finds that out.
func (p *loadedImage) keep(ctx context.Context) error {
	c := p.config
	parts := fmt.Appendf(nil, "%v %q %q %q", c.RootFS, c.Architecture, c.Variant, c.Config.WorkingDir)
	fill := func(string, kept.Entries[imageRecord]) (imageRecord, int64, error) {
		r, err := p.loadToKeep(ctx)
		return r, r.size(), err
	}
	held, err := p.kept.images.Get(ctx, []string{fmt.Sprintf("%x", sha256.Sum256(parts))}, fill)
	if err != nil {
		return err
	}
	p.kept.held.Close()
	p.kept.held = held
	if p.sizes == nil {
		p.sizes = held[0].Value.Sizes
	}
	return nil
}

func (p *loadedImage) loadToKeep(ctx context.Context) (imageRecord, error) {
	r := imageRecord{Tag: repository() + ":" + strings.ToLower(rand.Text()), DiffIDs: p.config.RootFS.DiffIDs}
	image := &loadedImage{client: p.client, tag: r.Tag, config: p.config, layers: p.layers}
	tags, _ := p.keptTags(ctx) // without them, every layer is sent
	for _, other := range p.kept.images.Values() {
		shared := 0
		for shared < min(len(r.DiffIDs), len(other.DiffIDs)) && r.DiffIDs[shared] == other.DiffIDs[shared] {
			shared++
		}
		if shared > len(image.sizes) && slices.Contains(tags, other.Tag) {
			image.sizes = other.Sizes[:shared]
		}
	}
	if err := image.load(ctx); err != nil {
		return r, err
	}
	r.Sizes = image.sizes
	// Engines differ in what they take for the ID. Nobody has known this tag until now.
	id, err := p.output(ctx, "image", "inspect", "--format", "{{.Id}}", r.Tag)
	if r.ID = strings.TrimSpace(string(id)); err != nil {
		return r, fmt.Errorf("asking %s for the loaded image's ID: %w", p.name, err)
	}
	return r, nil
}

func (r imageRecord) size() (sum int64) {
	for _, size := range r.Sizes {
		sum += size
	}
	return sum
}

// withImage calls use with an image whose tag is safe to run. If that fails because the engine has
// lost a kept image, it loads the image again and calls use once more.
func (p *loadedImage) withImage(ctx context.Context, use func(*loadedImage) error) error {
	if p.kept == nil {
		return use(p)
	}
	image := *p
	p.kept.mu.Lock()
	image.tag = p.kept.held[0].Value.ID
	p.kept.mu.Unlock()
	err := use(&image)
	if err == nil || ctx.Err() != nil {
		return err
	}
	if _, lost := p.output(ctx, "image", "inspect", image.tag); lost == nil {
		return err
	}
	if image.tag, err = p.reload(ctx, image.tag); err != nil {
		return fmt.Errorf("%s has lost an image of imgtool's cache: %w", p.name, err)
	}
	return use(&image)
}

// reload returns the ID of the image that replaces a lost one.
func (p *loadedImage) reload(ctx context.Context, lost string) (id string, err error) {
	p.kept.mu.Lock()
	defer p.kept.mu.Unlock()
	if record := p.kept.held[0]; record.Value.ID == lost {
		record.Invalidate()
		err = p.keep(ctx)
	}
	return p.kept.held[0].Value.ID, err
}
