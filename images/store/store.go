// Package store opens and saves images wherever an IMAGE argument points: a registry, an OCI layout
// or archive, a docker save archive, the Docker daemon, or Podman's storage.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// ErrCorrupt marks a blob that is missing or isn't what its digest says. That is a finding about
// the image, where any other error means that the image could not be read.
var ErrCorrupt = errors.New("corrupt image")

// Options adjusts Open and Save.
type Options struct {
	// Platform, such as linux/arm64, makes Open return only that platform's image.
	Platform string
	// Progress shows a long transfer: as a bar if it is a terminal, and otherwise as a few lines.
	Progress io.Writer
	// TrustBlobs has Save take the blobs that a layout has as intact, without hashing them.
	TrustBlobs bool
}

// Source is an opened image.
type Source struct {
	// Images holds at least one image: one for each platform. Their manifests and configs have been
	// checked against their digests. Their layers give the stored bytes, for the reader to check.
	Images []v1.Image
	// Origin is the same for sources in which one digest names the very same stored bytes: the tags
	// of a layout, or of a registry's repository.
	Origin string

	release func() error
}

// Close releases the files that the images read from.
func (s *Source) Close() error { return s.release() }

// Open reads an image's manifests and configs. Layers are read when they are asked for.
func Open(ctx context.Context, image string, options Options) (*Source, error) {
	return OpenOnly(ctx, image, options, anyPlatform)
}

func anyPlatform(v1.Platform) error { return nil }

// OpenOnly is Open for the platforms for which keep returns nil. It reads nothing of an index's other
// platforms, so they may be missing or damaged. If none is left, it returns keep's error.
func OpenOnly(ctx context.Context, image string, options Options, keep func(v1.Platform) error) (*Source, error) {
	source, err := open(ctx, image, options, keep)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", image, err)
	}
	return source, nil
}

func open(ctx context.Context, image string, options Options, keep func(v1.Platform) error) (*Source, error) {
	loc, err := parseLocation(image)
	if err != nil {
		return nil, err
	}
	platform, err := parsePlatform(options.Platform)
	if err != nil {
		return nil, err
	}
	var found *contents
	switch loc.transport {
	case registry:
		// Anyone may own acme/ in a public registry, so a missing folder must not pass unnoticed.
		if loc.ambiguous && strings.Contains(image, "/") && options.Progress != nil {
			fmt.Fprintf(options.Progress, "%[1]s is not on disk, so it is pulled from the default public registry; write oci:%[1]s or docker://%[1]s to choose\n", image)
		}
		found, err = openRegistry(ctx, loc.reference)
	case layout:
		found, err = openLayout(ctx, loc)
	case daemon, containersStorage:
		found, err = openEngine(ctx, loc)
	default:
		found, err = openArchive(ctx, loc)
	}
	if err != nil {
		return nil, err
	}
	found.meter = newMeter(ctx, options.Progress, "reading "+image)
	images, err := found.choose(platform, keep)
	if err != nil {
		return nil, errors.Join(err, found.release())
	}
	found.meter.expect(images)
	source := &Source{Images: images, Origin: image, release: found.release}
	switch loc.transport {
	case registry:
		source.Origin = "docker://" + found.origin.Context().Name()
	case layout:
		source.Origin = "oci:" + filepath.Clean(loc.path)
	}
	return source, nil
}

// Save writes one image, or an index of several platforms' images. The destination changes only
// once every blob is in place and has matched its digest. It is a registry only if it has a host or
// starts with docker://.
func Save(ctx context.Context, image string, images []v1.Image, options Options) error {
	return save(ctx, image, images, nil, options)
}

// CheckDestination reports a destination that Save would refuse for its spelling, so that a command
// can say so before its long work.
func CheckDestination(image string, platforms int) error {
	if _, err := parseDestination(image, platforms); err != nil {
		return fmt.Errorf("saving %s: %w", image, err)
	}
	return nil
}

func parseDestination(image string, platforms int) (location, error) {
	loc, err := parseLocation(image)
	switch {
	case loc.ambiguous:
		return loc, fmt.Errorf("this could be a new folder or an image in a public registry; write oci:%[1]s for the folder, or docker://%[1]s to push", image)
	case err != nil:
		return loc, err
	case platforms == 0:
		return loc, errors.New("there is no image to save")
	case platforms > 1 && loc.transport.isDockerFormat():
		return loc, fmt.Errorf("%s holds one platform; choose it with --platform, or save to a registry or an OCI layout", loc.transport)
	}
	return loc, nil
}

func save(ctx context.Context, image string, images []v1.Image, referrers []referrer, options Options) error {
	if err := write(ctx, image, images, referrers, options.TrustBlobs, newMeter(ctx, options.Progress, "writing "+image)); err != nil {
		return fmt.Errorf("saving %s: %w", image, err)
	}
	return nil
}

func write(ctx context.Context, image string, images []v1.Image, referrers []referrer, trustBlobs bool, progress *meter) error {
	loc, err := parseDestination(image, len(images))
	if err != nil {
		return err
	}
	progress.expect(images)
	defer progress.begin()()
	switch loc.transport {
	case registry:
		return saveRegistry(ctx, loc.reference, images, referrers, progress)
	case layout:
		return saveLayout(ctx, loc, images, referrers, trustBlobs, progress)
	case daemon, containersStorage:
		return saveEngine(ctx, loc, images[0], progress)
	case dockerArchive:
		return replaceFile(loc.path, func(w io.Writer) error { return writeDockerArchive(w, loc.tag, images[0], progress) })
	default:
		return replaceFile(loc.path, func(w io.Writer) error { return writeOCIArchive(w, loc.tag, images, referrers, progress) })
	}
}
