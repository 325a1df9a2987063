package tree

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// LayerError is a layer that could not be read.
type LayerError struct {
	// Number counts from 1 at the bottom.
	Number int
	Digest v1.Hash
	// Corrupt is set if the layer is not what its digests say, or can't be unpacked. Otherwise Err
	// is the source's own.
	Corrupt bool
	Err     error
}

func (e *LayerError) Error() string {
	return fmt.Sprintf("reading layer %d (%s): %v", e.Number, e.Digest, e.Err)
}

func (e *LayerError) Unwrap() error { return e.Err }

// blob is one layer of an image, as its manifest and config describe it.
type blob struct {
	image  v1.Image
	number int
	digest v1.Hash
	diffID v1.Hash
	size   int64
}

// bufferSize returns a size at which passing a buffer between goroutines costs little compared with
// filling it.
func (b blob) bufferSize() int {
	return int(min(256<<10, 4096+4*max(b.size, 0)))
}

func (b blob) corrupt(format string, args ...any) error {
	return &LayerError{b.number, b.digest, true, fmt.Errorf(format, args...)}
}

// readStored passes the blob's stored bytes to use, and then checks their size and digest. A
// mismatch is returned in place of any error from use, which it probably caused.
func (b blob) readStored(ctx context.Context, use func(io.Reader) error) error {
	source, err := b.open()
	if err != nil {
		return b.sourceError(err)
	}
	defer source.Close()
	stored := &digester{ctx: ctx, from: io.LimitReader(source, b.size+1), sum: sha256.New()}
	useErr := use(stored)
	if _, overLimit := errors.AsType[*LimitError](useErr); overLimit {
		return useErr
	}
	_, err = io.Copy(io.Discard, stored)
	switch {
	case err != nil && stored.size < b.size:
		return b.sourceError(err)
	case stored.size > b.size:
		return b.corrupt("the blob is longer than the %d bytes that the manifest says", b.size)
	case stored.size < b.size:
		return b.corrupt("the blob has %d bytes, and the manifest says %d", stored.size, b.size)
	case stored.digest() != b.digest:
		return b.corrupt("the blob is corrupt: its digest is %s", stored.digest())
	case err != nil:
		return b.sourceError(err)
	}
	return useErr
}

func (b blob) open() (io.ReadCloser, error) {
	layer, err := b.image.LayerByDigest(b.digest)
	if err != nil {
		return nil, err
	}
	return layer.Compressed()
}

func (b blob) sourceError(err error) error {
	return &LayerError{b.number, b.digest, false, err}
}

// readArchive passes the layer's tar stream to use, and checks both digests. Decompression runs in
// a goroutine of its own.
func (b blob) readArchive(ctx context.Context, use func(*digester) error) error {
	return b.readStored(ctx, func(stored io.Reader) error {
		from, to := io.Pipe()
		done := make(chan struct{})
		go func() {
			defer close(done)
			to.CloseWithError(decompress(to, stored, b.bufferSize()))
		}()
		defer func() { from.Close(); <-done }()

		archive := &digester{ctx: ctx, from: bufio.NewReaderSize(from, b.bufferSize()), sum: sha256.New()}
		err := use(archive)
		if err == nil {
			err = skipPadding(archive)
		}
		if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return &LimitError{maxWindow >> 20, "MiB for a zstd window"}
		}
		switch _, overLimit := errors.AsType[*LimitError](err); {
		case overLimit:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return b.corrupt("it can't be unpacked as a plain, gzip or zstd tar archive: %w", err)
		case archive.digest() != b.diffID:
			return b.corrupt("its diff ID is %s, and the config says %s", archive.digest(), b.diffID)
		}
		return nil
	})
}

func skipPadding(archive io.Reader) error {
	n, err := io.Copy(io.Discard, io.LimitReader(archive, maxPadding+1))
	if n > maxPadding {
		return &LimitError{maxPadding >> 20, "MiB after the end of a layer's archive"}
	}
	return err
}

// decompress copies a blob's tar stream. It detects the compression from the first bytes, as Docker
// and Podman do, since media types are often wrong.
func decompress(to io.Writer, stored io.Reader, bufferSize int) error {
	in := bufio.NewReaderSize(stored, bufferSize)
	var archive io.Reader = in
	switch magic, _ := in.Peek(4); {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b, 0x08}):
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return err
		}
		archive = unzipped
	case isZstd(magic):
		unzipped, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return err
		}
		defer unzipped.Close()
		archive = unzipped
	}
	out := bufio.NewWriterSize(to, bufferSize)
	if _, err := io.Copy(out, archive); err != nil {
		return err
	}
	return out.Flush()
}

func isZstd(magic []byte) bool {
	skippableFrame := len(magic) == 4 && magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18"
	return skippableFrame || string(magic) == "\x28\xb5\x2f\xfd"
}

// digester counts and hashes what is read through it. After an error, every read returns that
// error.
type digester struct {
	ctx  context.Context
	from io.Reader
	sum  hash.Hash
	size int64
	err  error
}

func (d *digester) Read(p []byte) (n int, err error) {
	if d.err == nil {
		d.err = d.ctx.Err()
	}
	if d.err == nil {
		n, d.err = d.from.Read(p)
		d.sum.Write(p[:n])
		d.size += int64(n)
	}
	return n, d.err
}

func (d *digester) digest() v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", d.sum.Sum(nil))}
}
