// Package decompress reads a layer's blob, whether it is plain, gzip or zstd.
package decompress

import (
	"bufio"
	"io"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/klauspost/compress/gzip"
)

// Stream returns a blob's tar stream. It reads gzip with a faster library than containerd's.
func Stream(blob io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(blob, 256<<10)
	if magic, _ := buffered.Peek(3); string(magic) == "\x1f\x8b\x08" {
		return gzip.NewReader(buffered)
	}
	return compression.DecompressStream(buffered)
}
