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

// ExportStore is the content store into which BuildKit exports uncompressed layers. It declines
// those that the cache has already packed, so that only new layers are transferred.
type ExportStore struct {
	content.Store
	cache    *Cache
	dir      string
	modified time.Time
	prebuilt map[string]bool
}

// ExportStore returns a store for one run's exports, whose files get modified as their time. It
// also declines the prebuilt layers, which are used unchanged.
func (c *Cache) ExportStore(modified time.Time, prebuilt []v1.Layer) (*ExportStore, error) {
	s := &ExportStore{cache: c, modified: modified, prebuilt: map[string]bool{}}
	for _, layer := range prebuilt {
		sum, err := layer.Digest()
		if err != nil {
			return nil, err
		}
		s.prebuilt[sum.String()] = true
	}
	var err error
	if s.dir, err = c.Scratch(); err != nil {
		return nil, err
	}
	s.Store, err = local.NewStore(s.dir)
	return s, err
}

// Close removes what was exported. The packed layers stay in the cache.
func (s *ExportStore) Close() error { return os.RemoveAll(s.dir) }

// key returns the cache key of a packed layer. Raise its number whenever Pack's output changes.
func (s *ExportStore) key(exported string) string {
	return fmt.Sprintf("layer 1 %s %d", exported, s.modified.Unix())
}

// Writer implements content.Ingester.
func (s *ExportStore) Writer(ctx context.Context, opts ...content.WriterOpt) (content.Writer, error) {
	var asked content.WriterOpts
	for _, opt := range opts {
		if err := opt(&asked); err != nil {
			return nil, err
		}
	}
	sum := asked.Desc.Digest.String()
	if _, packed := s.cache.Layer(s.key(sum)); packed || s.prebuilt[sum] || s.cache.Recall(exportedKey(sum), new([]v1.Hash)) {
		return nil, errdefs.ErrAlreadyExists
	}
	return s.Store.Writer(ctx, opts...)
}

// exportedKey returns the cache key that marks a manifest or config as already exported. Its value
// is the manifest's layers, and empty for a config.
func exportedKey(exported string) string { return "exported " + exported }

// Exported lists the layers of an exported manifest.
func (s *ExportStore) Exported(ctx context.Context, manifest string) ([]v1.Hash, error) {
	var layers []v1.Hash
	if s.cache.Recall(exportedKey(manifest), &layers) {
		return layers, nil
	}
	data, err := content.ReadBlob(ctx, s.Store, ocispec.Descriptor{Digest: digest.Digest(manifest)})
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
	return layers, cmp.Or(s.cache.Remember(exportedKey(manifest), layers), s.cache.Remember(exportedKey(parsed.Config.Digest.String()), nil))
}

// Pack returns an exported layer, normalised and compressed.
func (s *ExportStore) Pack(ctx context.Context, exported v1.Hash) (v1.Layer, error) {
	key := s.key(exported.String())
	lock, err := s.cache.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if layer, ok := s.cache.Layer(key); ok {
		return layer, nil
	}
	from := s.Store
	if s.prebuilt[exported.String()] { // an empty step can equal a prebuilt layer
		from = s.cache.Store()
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
	return s.cache.Pack(key, stream, s.modified, nil)
}
