package blobs

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"
)

// ImageStore is the content store into which BuildKit exports whole images. It declines what the
// cache has, and compresses a layer that comes uncompressed while it arrives. No file in a layer
// changes.
type ImageStore struct {
	content.Store
	cache *Cache
}

// ImageStore returns a store that writes to the cache.
func (c *Cache) ImageStore() *ImageStore { return &ImageStore{c.store, c} }

// compressedKey returns the cache key of an uncompressed layer's compressed form.
func compressedKey(layer v1.Hash) string { return "compressed " + layer.String() }

// Writer implements content.Ingester.
func (s *ImageStore) Writer(_ context.Context, opts ...content.WriterOpt) (content.Writer, error) {
	var asked content.WriterOpts
	for _, opt := range opts {
		if err := opt(&asked); err != nil {
			return nil, err
		}
	}
	sum, err := v1.NewHash(asked.Desc.Digest.String())
	if err != nil {
		return nil, err
	}
	if _, compressed := s.cache.Layer(compressedKey(sum)); compressed || s.cache.has(v1.Descriptor{Digest: sum, Size: asked.Desc.Size}) {
		return nil, errdefs.ErrAlreadyExists
	}
	from, to := io.Pipe()
	w := &upload{PipeWriter: to, status: content.Status{Ref: asked.Ref, Total: asked.Desc.Size, Expected: asked.Desc.Digest}}
	w.stored.Go(func() {
		w.err = s.receive(sum, from)
		from.CloseWithError(w.err)
	})
	return w, nil
}

// receive stores a blob, whose media type BuildKit doesn't send.
func (s *ImageStore) receive(want v1.Hash, from io.Reader) error {
	stream := bufio.NewReaderSize(from, 1<<18)
	if !isTar(stream) {
		return s.cache.putExpected(want, stream)
	}
	layer, err := s.cache.compress(copier(stream))
	if err != nil {
		return err
	}
	if layer.Diff != want {
		return damaged(want, layer.Diff)
	}
	return s.cache.Remember(compressedKey(want), layer)
}

// isTar tells an archive from JSON and from compressed data. An empty archive is all zeros.
func isTar(stream *bufio.Reader) bool {
	const magicAt = 257
	header, err := stream.Peek(magicAt + 8) // a failed read comes again
	return err == nil && slices.Contains([]string{"ustar\x0000", "ustar  \x00", string(make([]byte, 8))}, string(header[magicAt:]))
}

// Image returns an exported image, with its layers compressed.
func (s *ImageStore) Image(exported string) (v1.Image, error) {
	sum, err := v1.NewHash(exported)
	if err != nil {
		return nil, fmt.Errorf("reading BuildKit's manifest: %w", err)
	}
	data, err := s.cache.read(sum)
	if err != nil {
		return nil, fmt.Errorf("reading BuildKit's manifest: %w", err)
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("reading BuildKit's manifest: %w", err)
	}
	for i, blob := range manifest.Layers {
		var layer cachedLayer
		if s.cache.Recall(compressedKey(blob.Digest), &layer) && s.cache.has(layer.Blob) {
			blob = layer.Blob
		}
		// Without BuildKit's annotations, which tell only of its own cache.
		manifest.Layers[i] = v1.Descriptor{MediaType: blob.MediaType, Digest: blob.Digest, Size: blob.Size}
	}
	if data, err = json.Marshal(manifest); err != nil {
		return nil, err
	}
	self := v1.Descriptor{}
	if self.Digest, self.Size, err = v1.SHA256(bytes.NewReader(data)); err != nil {
		return nil, err
	}
	if err := s.cache.ensureBlob(self, opener(func() ([]byte, error) { return data, nil })); err != nil {
		return nil, err
	}
	return s.cache.Image(self.Digest)
}

// upload is a blob on its way into the cache.
type upload struct {
	*io.PipeWriter
	status content.Status
	stored sync.WaitGroup
	err    error
}

func (u *upload) Write(p []byte) (int, error) {
	n, err := u.PipeWriter.Write(p)
	u.status.Offset += int64(n)
	return n, err
}

func (u *upload) Status() (content.Status, error) { return u.status, nil }
func (u *upload) Digest() digest.Digest           { return u.status.Expected }

func (u *upload) Truncate(size int64) error {
	if size != u.status.Offset {
		return errdefs.ErrNotImplemented
	}
	return nil
}

func (u *upload) Commit(context.Context, int64, digest.Digest, ...content.Opt) error {
	return u.end(nil)
}

// Close drops a blob that was not committed.
func (u *upload) Close() error {
	_ = u.end(io.ErrUnexpectedEOF) // Commit has reported it, or nobody waits for the blob
	return nil
}

func (u *upload) end(cause error) error {
	u.CloseWithError(cause)
	u.stored.Wait()
	return u.err
}
