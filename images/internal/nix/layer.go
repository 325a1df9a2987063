package nix

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/nix-community/go-nix/pkg/nar"

	"github.com/imgtool/imgtool/images/internal/blobs"
)

// storeTime is the time that Nix gives every file of its store.
var storeTime = time.Unix(1, 0)

// layer returns the layer of some store paths, and reads them only if the cache lacks it.
func (c command) layer(ctx context.Context, cache *blobs.Cache, paths []Path) (v1.Layer, error) {
	// Raise the number whenever the same paths would give other bytes.
	key := "nix 1"
	for _, p := range paths {
		key += " " + p.Path + " " + p.NarHash
	}
	lock, err := cache.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if layer, ok := cache.Layer(key); ok {
		return layer, nil
	}
	archive := pipeFrom(func(w io.Writer) error { return c.writeTar(ctx, w, paths) })
	defer archive.Close()
	return cache.Pack(key, archive, storeTime, nil)
}

// pipeFrom returns a reader of what write writes, which ends with write's error.
func pipeFrom(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(write(w)) }()
	return r
}

// writeTar writes store paths as a tar. It closes the archive only if every path was intact, so
// that no reader takes a partial one for complete.
func (c command) writeTar(ctx context.Context, w io.Writer, paths []Path) error {
	out := tar.NewWriter(w)
	above := ""
	for folder := range strings.SplitSeq(path.Dir(paths[0].Path)[1:], "/") {
		above += folder + "/"
		if err := out.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: above, Mode: 0o755}); err != nil {
			return err
		}
	}
	for _, p := range paths {
		if err := c.writePath(ctx, out, p); err != nil {
			return fmt.Errorf("reading %s: %w", p.Path, err)
		}
	}
	return out.Close()
}

// writePath adds one store path, read from its NAR: Nix's own archive, which has no owners, times
// or hard links.
func (c command) writePath(ctx context.Context, out *tar.Writer, p Path) error {
	dump := pipeFrom(func(w io.Writer) error { return c.run(ctx, w, "store", "dump-path", "--", p.Path) })
	defer dump.Close()
	sum := sha256.New()
	in := bufio.NewReaderSize(io.TeeReader(dump, sum), 1<<16)
	if err := convert(out, in, p.Path); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, in); err != nil {
		return err
	}
	if got := "sha256-" + base64.StdEncoding.EncodeToString(sum.Sum(nil)); got != p.NarHash {
		return fmt.Errorf("it has changed since Nix stored it (its hash is %s, not %s); run nix store repair on it", got, p.NarHash)
	}
	return nil
}

func convert(out *tar.Writer, from io.Reader, root string) error {
	in, err := nar.NewReader(from)
	if err != nil {
		return err
	}
	defer in.Close()
	buffer := make([]byte, 1<<16)
	for {
		entry, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if strings.HasPrefix(path.Base(entry.Path), ".wh.") {
			return fmt.Errorf("in a layer the name of %q means that a file is deleted; rename it in the package", entry.Path)
		}
		if err := out.WriteHeader(headerOf(entry, root)); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, in, buffer); err != nil {
			return err
		}
	}
}

func headerOf(entry *nar.Header, root string) *tar.Header {
	h := &tar.Header{Typeflag: tar.TypeReg, Name: path.Join(root, entry.Path)[1:], Mode: 0o444, Size: entry.Size}
	switch {
	case entry.Type == nar.TypeDirectory:
		h.Typeflag, h.Name, h.Mode = tar.TypeDir, h.Name+"/", 0o555
	case entry.Type == nar.TypeSymlink:
		h.Typeflag, h.Linkname, h.Mode = tar.TypeSymlink, entry.LinkTarget, 0o777
	case entry.Executable:
		h.Mode = 0o555
	}
	return h
}
