package blobs

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/errdefs"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Inbox is the content store into which BuildKit exports uncompressed layers. It turns away those
// that the cache has packed already, so that only new layers travel.
type Inbox struct {
	content.Store
	cache    *Cache
	dir      string
	modified time.Time
	given    map[string]bool
}

// Inbox returns a store for one run's exports, whose files get the time modified. It also turns
// away the given layers, which are used as they are.
func (c *Cache) Inbox(modified time.Time, given []v1.Layer) (*Inbox, error) {
	in := &Inbox{cache: c, modified: modified, given: map[string]bool{}}
	for _, layer := range given {
		sum, err := layer.Digest()
		if err != nil {
			return nil, err
		}
		in.given[sum.String()] = true
	}
	var err error
	if in.dir, err = c.Scratch(); err != nil {
		return nil, err
	}
	in.Store, err = local.NewStore(in.dir)
	return in, err
}

// Close removes what was exported. The packed layers stay in the cache.
func (in *Inbox) Close() error { return os.RemoveAll(in.dir) }

// key names a packed layer. Its number changes whenever Pack comes to write other bytes.
func (in *Inbox) key(exported string) string {
	return fmt.Sprintf("layer 1 %s %d", exported, in.modified.Unix())
}

// Writer implements content.Ingester.
func (in *Inbox) Writer(ctx context.Context, opts ...content.WriterOpt) (content.Writer, error) {
	var asked content.WriterOpts
	for _, opt := range opts {
		if err := opt(&asked); err != nil {
			return nil, err
		}
	}
	sum := asked.Desc.Digest.String()
	if _, packed := in.cache.Layer(in.key(sum)); packed || in.given[sum] || in.cache.Recall(seenKey(sum), new([]v1.Hash)) {
		return nil, errdefs.ErrAlreadyExists
	}
	return in.Store.Writer(ctx, opts...)
}

// seenKey names the layers of a manifest that was exported before, and none for its config.
func seenKey(exported string) string { return "exported " + exported }

// Exported lists the layers of an exported manifest.
func (in *Inbox) Exported(ctx context.Context, manifest string) ([]v1.Hash, error) {
	var layers []v1.Hash
	if in.cache.Recall(seenKey(manifest), &layers) {
		return layers, nil
	}
	data, err := content.ReadBlob(ctx, in.Store, ocispec.Descriptor{Digest: digest.Digest(manifest)})
	if err != nil {
		return nil, fmt.Errorf("reading BuildKit's manifest: %w", err)
	}
	parsed, err := v1.ParseManifest(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("reading BuildKit's manifest: %w", err)
	}
	for _, layer := range parsed.Layers {
		layers = append(layers, layer.Digest)
	}
	return layers, cmp.Or(in.cache.Remember(seenKey(manifest), layers), in.cache.Remember(seenKey(parsed.Config.Digest.String()), nil))
}

// Pack returns an exported layer, normalised and compressed.
func (in *Inbox) Pack(ctx context.Context, exported v1.Hash) (v1.Layer, error) {
	key := in.key(exported.String())
	lock, err := in.cache.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if layer, ok := in.cache.Layer(key); ok {
		return layer, nil
	}
	from := in.Store
	if in.given[exported.String()] { // a step made the very bytes of a given layer, as an empty one may
		from = in.cache.Store()
	}
	blob, err := from.ReaderAt(ctx, ocispec.Descriptor{Digest: digest.Digest(exported.String())})
	if err != nil {
		return nil, fmt.Errorf("reading BuildKit's layer: %w", err)
	}
	defer blob.Close()
	// A layer that BuildKit took from a shared cache comes compressed, whatever was asked for.
	stream, err := compression.DecompressStream(io.NewSectionReader(blob, 0, blob.Size()))
	if err != nil {
		return nil, fmt.Errorf("reading BuildKit's layer: %w", err)
	}
	defer stream.Close()
	return in.cache.Pack(key, stream, in.modified, nil)
}
