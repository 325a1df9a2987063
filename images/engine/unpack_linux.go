package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/images/engine/internal/kept"
	"github.com/imgtool/imgtool/images/engine/internal/runc"
	"github.com/imgtool/imgtool/internal/cache"
)

const (
	maxEntries        = 2_000_000
	maxUnpackedLayers = 512
)

var errCacheDamaged = errors.New("imgtool's cache lost files while in use; run the command again")

// unpack finds the image's layers in the cache, and adds those that it lacks. Each gets a folder,
// which images with the same layers up to it share. If that would be too many folders, the first
// takes several layers. An entry's value is what its layers took of the quota.
func (p *runcImage) unpack(ctx context.Context, layers []v1.Layer) error {
	dir, err := cache.Path(unpackedFolder)
	if err != nil {
		return err
	}
	if p.cache, err = kept.Open[runc.Quota](dir, maxUnpackedLayers, p.helper.Remove); err != nil {
		return err
	}
	p.cache.Flush = func(folder *os.File) error { return unix.Syncfs(int(folder.Fd())) }
	diffIDs, ownership := p.config.RootFS.DiffIDs, p.helper.Ownership()
	merged := max(len(layers)-p.helper.MaxFolders(dir), 0)
	var keys []string
	for top := merged; top < len(layers); top++ {
		keys = append(keys, fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, diffIDs[:top+1], merged, ownership))))
	}
	fill := func(dir string, below kept.Entries[runc.Quota]) (runc.Quota, int64, error) {
		before := runc.Quota{Bytes: maxUnpacked, Entries: maxEntries}
		first, top := 0, merged+len(below)
		for _, e := range below {
			before, first = before.Less(e.Value), top
		}
		left := before
		for i := first; i <= top; i++ {
			budget := left.Bytes
			left, err = p.helper.Unpack(ctx, dir, below.Paths(), left, func(w io.Writer) error {
				return copyLayer(ctx, w, layers[i], diffIDs[i], &budget)
			})
			if err != nil {
				return left, 0, fmt.Errorf("unpacking layer %d: %w", i+1, err)
			}
			left.Bytes = min(left.Bytes, budget)
		}
		return before.Less(left), before.Bytes - left.Bytes, nil
	}
	p.folders, err = p.cache.Get(ctx, keys, fill)
	return err
}
