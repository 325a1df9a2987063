package tree

import (
	"context"
	"fmt"
	"io"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/shim/gate"
)

// Reader reads images into trees. It remembers every layer, so a layer that several images share is
// unpacked once. The zero value is ready, and it is safe for concurrent use.
type Reader struct {
	// Keep chooses the regular files, by Entry.Name, whose contents stay in memory, beside the user
	// database and the policy.
	Keep func(name string) bool
	// Notes, if set, remembers layers from one run to the next. Read hashes the stored bytes of such
	// a layer, and doesn't unpack them.
	Notes Notes

	layers sync.Map // layerKey → *readLayer
	reread sync.Map // *Entry → its contents, for those that Tree.Contents had to fetch
}

type layerKey struct {
	digest, diffID v1.Hash
	size           int64
}

type readLayer struct {
	mu      sync.Mutex
	listing *listing
	// origins are the places whose copy of the blob was found whole.
	origins []string
}

// Read streams the image's layers in parallel, checks each one's size, digest and diff ID, and
// applies them. A layer that fails gives a *LayerError or a *LimitError.
//
// The origin names the place that holds the image's blobs, such as a folder or a repository. A
// known layer is not read again from the same origin. From another its stored bytes are hashed,
// because that copy may be corrupt.
func (r *Reader) Read(ctx context.Context, image v1.Image, origin string) (*Tree, error) {
	if r.Notes != nil {
		return r.readNoted(ctx, image, origin, r.Notes, nil)
	}
	return r.read(ctx, image, origin)
}

func (r *Reader) read(ctx context.Context, image v1.Image, origin string) (*Tree, error) {
	blobs, err := blobsOf(image)
	if err != nil {
		return nil, err
	}
	t := &Tree{Layers: make([]Layer, len(blobs)), blobs: blobs, reread: &r.reread}
	var limits budget
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0)+1, 6))
	for i, b := range blobs {
		group.Go(func() error {
			l, err := r.readLayer(groupCtx, b, origin, &limits)
			if err == nil {
				t.Layers[i] = Layer{Digest: b.digest, DiffID: b.diffID, Entries: l.entries}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := t.apply(); err != nil {
		return nil, err
	}
	return t, nil
}

func (r *Reader) keeps(name string) bool {
	base := path.Base(name)
	return base == "passwd" && !strings.HasSuffix(name, "bin/passwd") || base == "group" || name == gate.PolicyFile || r.Keep != nil && r.Keep(name)
}

func blobsOf(image v1.Image) ([]blob, error) {
	manifest, err := image.Manifest()
	if err != nil {
		return nil, fmt.Errorf("reading manifest: %w", err)
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, fmt.Errorf("reading config: %w", err)
	}
	if len(manifest.Layers) > maxLayers {
		return nil, &LimitError{maxLayers, "layers"}
	}
	if len(manifest.Layers) != len(config.RootFS.DiffIDs) {
		return nil, fmt.Errorf("the manifest lists %d layers and the config %d", len(manifest.Layers), len(config.RootFS.DiffIDs))
	}
	blobs := make([]blob, len(manifest.Layers))
	for i, layer := range manifest.Layers {
		if layer.Size > maxUnpacked {
			return nil, &LimitError{maxUnpacked >> 30, "GiB unpacked"}
		}
		blobs[i] = blob{image, i + 1, layer.Digest, config.RootFS.DiffIDs[i], layer.Size}
	}
	return blobs, nil
}

func (r *Reader) readLayer(ctx context.Context, b blob, origin string, limits *budget) (*listing, error) {
	slot, _ := r.layers.LoadOrStore(layerKey{b.digest, b.diffID, b.size}, &readLayer{})
	known := slot.(*readLayer)
	known.mu.Lock()
	defer known.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	if known.listing == nil {
		var l *listing
		err := b.readArchive(ctx, func(archive *digester) (err error) {
			l, err = list(archive, r.keeps, limits)
			return err
		})
		if err != nil {
			return nil, err
		}
		known.listing, known.origins = l, []string{origin}
		return l, nil
	}
	if !slices.Contains(known.origins, origin) {
		if err := b.readStored(ctx, func(io.Reader) error { return nil }); err != nil {
			return nil, err
		}
		known.origins = append(known.origins, origin)
	}
	return known.listing, limits.spend(known.listing.usage)
}
