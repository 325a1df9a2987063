// Package layers makes the gate layer and other small layers, and injects the gate into an image.
package layers

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Entry is one entry of a small layer.
type Entry struct {
	tar.Header
	Body []byte
}

// FromEntries makes a gzip layer of the entries, in their order. It takes each size from the body
// and gives entries with no time the epoch, so equal entries make equal layers.
func FromEntries(entries []Entry) (v1.Layer, error) {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, entry := range entries {
		entry.Size = int64(len(entry.Body))
		if entry.ModTime.IsZero() {
			entry.ModTime = time.Unix(0, 0)
		}
		if err := out.WriteHeader(&entry.Header); err != nil {
			return nil, fmt.Errorf("adding %q to a layer: %w", entry.Name, err)
		}
		if _, err := out.Write(entry.Body); err != nil {
			return nil, fmt.Errorf("adding %q to a layer: %w", entry.Name, err)
		}
	}
	if err := out.Close(); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
