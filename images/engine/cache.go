package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/imgtool/imgtool/images/engine/internal/kept"
	"github.com/imgtool/imgtool/images/engine/internal/scratch"
	"github.com/imgtool/imgtool/internal/cache"
)

// The engines' folders in the cache.
const (
	unpackedFolder = "unpacked"
	loadedFolder   = "loaded"
	removalsFolder = "removals"
)

// Cached is something that imgtool keeps: a folder of its cache, or an image in Podman or Docker.
type Cached struct {
	// Engine is empty for a folder.
	Engine string
	// Name is a folder's path or an image's tag.
	Name string
	// Bytes is -1 if it is unknown. Images count the layers that they share each time.
	Bytes int64
}

// ListCache returns the folders of imgtool's cache that hold anything, and its images in the engines
// that answer.
func ListCache(ctx context.Context) ([]Cached, error) {
	folders, err := cacheFolders()
	var all []Cached
	for _, folder := range folders {
		if size := folderSize(folder); size != 0 {
			all = append(all, Cached{Name: folder, Bytes: size})
		}
	}
	for _, c := range clients(ctx) {
		tags, tagsErr := c.keptTags(ctx)
		err = errors.Join(err, tagsErr)
		var records []imageRecord
		if images, err := c.openImages(); err == nil {
			records = images.Values()
		}
		for _, tag := range tags {
			image := Cached{c.name, tag, -1}
			if at := slices.IndexFunc(records, func(r imageRecord) bool { return r.Tag == tag }); at >= 0 {
				image.Bytes = records[at].size()
			}
			all = append(all, image)
		}
	}
	return all, errors.Join(err, ctx.Err())
}

// PruneCache removes what ListCache lists, except for what a running process uses. This one uses
// every folder that it has used.
func PruneCache(ctx context.Context) error {
	folders, err := cacheFolders()
	for _, folder := range folders {
		if ctx.Err() == nil {
			err = errors.Join(err, pruneFolder(ctx, folder))
		}
	}
	for _, c := range clients(ctx) {
		c.openJournal(ctx).close()
		images, pruneErr := c.openImages()
		if pruneErr == nil {
			pruneErr = images.Clear(ctx)
		}
		if pruneErr != nil {
			err = errors.Join(err, fmt.Errorf("removing images from %s: %w", c.name, pruneErr))
		}
	}
	return errors.Join(err, ctx.Err())
}

// RemoveLeftovers removes the containers and files that killed processes have left, as the next launch would.
func RemoveLeftovers(ctx context.Context) {
	if folder, err := cache.Path(unpackedFolder); err == nil {
		_, _ = scratch.Open(folder, removeFolder)
	}
	for _, c := range clients(ctx) {
		c.openJournal(ctx).close()
	}
}

func pruneFolder(ctx context.Context, folder string) error {
	switch filepath.Base(folder) {
	case removalsFolder:
		return nil // each engine's are run, and those of one that doesn't answer wait for it
	case unpackedFolder:
		return pruneUnpacked(ctx, folder)
	}
	taken, err := cache.Take(folder)
	if err == nil {
		err = removeFolder(taken)
	}
	if err != nil && !errors.Is(err, cache.ErrInUse) && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("removing %s: %w", folder, err)
	}
	return nil
}

// pruneUnpacked goes entry by entry, since each has a lock, and a killed run's may stand for cgroups.
func pruneUnpacked(ctx context.Context, folder string) (err error) {
	layers, openErr := kept.Open[struct{}](folder, 0, func(dir string) error {
		removeErr := removeFolder(dir)
		err = errors.Join(err, removeErr)
		return removeErr
	})
	if openErr != nil {
		return openErr
	}
	// Earlier releases keep whole images here.
	images, _ := os.ReadDir(filepath.Join(folder, "images"))
	for _, image := range images {
		layers.Scratch.Discard(filepath.Join(folder, "images", image.Name()))
	}
	clearErr := layers.Clear(ctx)
	return errors.Join(err, clearErr)
}

func cacheFolders() ([]string, error) {
	root, err := cache.Path()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var folders []string
	for _, entry := range entries {
		folders = append(folders, filepath.Join(root, entry.Name()))
	}
	return folders, err
}

// clients returns those of Podman and Docker that answer. It adds nothing to the cache.
func clients(ctx context.Context) (found []*client) {
	if podman, err := askPodman(ctx, false); err == nil {
		found = append(found, podman.(*client))
	}
	if docker, err := openDocker(ctx); err == nil {
		found = append(found, docker.(*client))
	}
	return found
}
