package blobs

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/pgzip"
)

// Both settings decide the compressed bytes; the number of cores does not.
const (
	gzipLevel     = 6
	gzipBlockSize = 1 << 20
)

// cachedLayer is a blob of the cache as a layer.
type cachedLayer struct {
	path string
	Blob v1.Descriptor `json:"blob"`
	Diff v1.Hash       `json:"diff_id"`
}

func (s cachedLayer) Digest() (v1.Hash, error)            { return s.Blob.Digest, nil }
func (s cachedLayer) DiffID() (v1.Hash, error)            { return s.Diff, nil }
func (s cachedLayer) Size() (int64, error)                { return s.Blob.Size, nil }
func (s cachedLayer) MediaType() (types.MediaType, error) { return s.Blob.MediaType, nil }
func (s cachedLayer) Compressed() (io.ReadCloser, error)  { return os.Open(s.path) }

// Layer returns the layer that Pack made under a key, if the cache still has it.
func (c *Cache) Layer(key string) (v1.Layer, bool) {
	var s cachedLayer
	if !c.Recall(key, &s) || !c.has(s.Blob) {
		return nil, false
	}
	s.path = c.blobPath(s.Blob.Digest)
	layer, err := partial.CompressedToLayer(s)
	return layer, err == nil
}

// Pack makes a reproducible layer of a tar stream and stores it under a key. Every entry gets the
// given time and loses its setuid and setgid bits. Entries for whose absolute path omit returns
// true are left out.
func (c *Cache) Pack(key string, from io.Reader, modified time.Time, omit func(path string) bool) (v1.Layer, error) {
	layer, err := c.compress(func(w io.Writer) error { return normalise(w, from, modified, omit) })
	if err == nil {
		err = c.Remember(key, layer)
	}
	if err != nil {
		return nil, fmt.Errorf("packing layer: %w", err)
	}
	return partial.CompressedToLayer(layer)
}

// compress stores the tar stream that fill writes as a layer, using all cores.
func (c *Cache) compress(fill func(io.Writer) error) (cachedLayer, error) {
	diff := newDigester()
	blob, err := c.putBlob(func(w io.Writer) error {
		zip, err := pgzip.NewWriterLevel(w, gzipLevel)
		if err != nil {
			return err
		}
		if err := zip.SetConcurrency(gzipBlockSize, 8); err != nil {
			return err
		}
		if err := fill(io.MultiWriter(zip, diff)); err != nil {
			_ = zip.Close() // only to end its goroutines
			return err
		}
		return zip.Close()
	})
	blob.MediaType = types.OCILayer
	return cachedLayer{c.blobPath(blob.Digest), blob, diff.digest()}, err
}

func normalise(to io.Writer, from io.Reader, modified time.Time, omit func(string) bool) error {
	in, out := tar.NewReader(bufio.NewReaderSize(from, 1<<18)), tar.NewWriter(to)
	buffer := make([]byte, 1<<18)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		}
		if err != nil {
			return err
		}
		header = normaliseHeader(header, modified)
		if header.Name == "" || omit != nil && omit("/"+strings.TrimSuffix(header.Name, "/")) {
			continue
		}
		if err := out.WriteHeader(header); err != nil {
			return fmt.Errorf("%s: %w", header.Name, err)
		}
		if _, err := io.CopyBuffer(out, in, buffer); err != nil {
			return err
		}
	}
}

// normaliseHeader returns a header without what depends on when, where and by which tar a file was
// written.
func normaliseHeader(h *tar.Header, modified time.Time) *tar.Header {
	const setID = 0o6000
	out := &tar.Header{
		Typeflag: h.Typeflag, Name: strings.TrimPrefix(h.Name, "./"), Linkname: h.Linkname, Size: h.Size,
		Mode: h.Mode & 0o7777 &^ setID, Uid: h.Uid, Gid: h.Gid, ModTime: modified,
		Devmajor: h.Devmajor, Devminor: h.Devminor,
	}
	if h.Typeflag == tar.TypeLink {
		out.Linkname = strings.TrimPrefix(h.Linkname, "./")
	}
	// Of the extended attributes only this one is the file's own; the others are the host's labels.
	const capability = "SCHILY.xattr.security.capability"
	if value, ok := h.PAXRecords[capability]; ok {
		out.PAXRecords = map[string]string{capability: value}
	}
	return out
}

type digester struct {
	sum  hash.Hash
	size int64
}

func newDigester() *digester { return &digester{sum: sha256.New()} }

func (d *digester) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.sum.Write(p)
}

func (d *digester) digest() v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(d.sum.Sum(nil))}
}
