package store

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/imageref"
)

type transport string

const (
	registry      transport = "docker"
	layout        transport = "oci"
	ociArchive    transport = "oci-archive"
	dockerArchive transport = "docker-archive"
	daemon        transport = "docker-daemon"
	// containersStorage is the storage of Podman and Buildah.
	containersStorage transport = "containers-storage"
	// anyArchive is a bare file: either kind when read, and an OCI archive when written.
	anyArchive transport = "archive"
)

// isDockerFormat reports whether images get there as a docker save archive, which holds one
// platform's config and layers but no manifest.
func (t transport) isDockerFormat() bool {
	return t == dockerArchive || t == daemon || t == containersStorage
}

const spellings = "write oci:DIR, oci-archive:FILE, docker-archive:FILE, docker-daemon:REF, containers-storage:REF or docker://REF"

// otherTransport matches a prefix of skopeo's that imgtool lacks, or a mistyped one: a word, a
// colon and a path, where a registry's name would have a port.
var otherTransport = regexp.MustCompile(`^(dir:|[a-z-]+:([^/]*[^/0-9][^/]*)?/)`)

// location is a parsed IMAGE argument.
type location struct {
	transport transport
	path, tag string // of a layout or an archive
	reference string // in a registry or an engine
	// ambiguous marks a bare NAME:TAG that has no host and matches nothing on disk. It could be an
	// image of the default public registry, or a layout that doesn't exist yet.
	ambiguous bool
}

func parseLocation(image string) (location, error) {
	prefix, rest, _ := strings.Cut(image, ":")
	switch kind := transport(prefix); {
	case image == "" || image == prefix+":":
		return location{}, errors.New("the image's name is empty; " + spellings)
	case rest == "":
		return parseBare(image)
	case kind == layout, kind == ociArchive, kind == dockerArchive:
		path, tag := cutTag(rest)
		return location{transport: kind, path: path, tag: tag}, nil
	case kind == containersStorage && strings.HasPrefix(rest, "["):
		return location{}, errors.New("imgtool uses the storage that podman uses; leave out the [...], and set CONTAINERS_STORAGE_CONF to choose another")
	case kind == daemon, kind == containersStorage:
		return parseReference(kind, rest)
	case kind == registry && strings.HasPrefix(rest, "//"):
		return parseReference(registry, rest[2:])
	case otherTransport.MatchString(image) && !exists(prefix) && !exists(image):
		return location{}, fmt.Errorf("%q is not a place that imgtool knows; %s", prefix+":", spellings)
	}
	return parseBare(image)
}

// Path returns the file or folder that an IMAGE argument names, and "" if it names none.
func Path(image string) string {
	loc, _ := parseLocation(image)
	return loc.path
}

// InRegistry reports whether an IMAGE argument names an image in a registry.
func InRegistry(image string) bool {
	loc, _ := parseLocation(image)
	return loc.transport == registry
}

// parseBare parses a name with no prefix. It means a registry only if it has a host or a tag, so
// that a mistyped folder such as out/sandbx is never pulled from a public registry.
func parseBare(image string) (location, error) {
	path, tag := cutTag(image)
	first, _, nested := strings.Cut(image, "/")
	info, err := os.Stat(path)
	archiveName := strings.HasSuffix(path, ".tar") || strings.HasSuffix(path, ".tar.gz") || strings.HasSuffix(path, ".tgz")
	local := err == nil || archiveName || first == "" || strings.HasPrefix(first, ".") || nested && exists(first)
	switch {
	case !local && imageref.HasHost(image):
		return parseReference(registry, image)
	case !local && tag != "":
		loc, err := parseReference(registry, image)
		loc.ambiguous = true
		return loc, err
	case err == nil && !info.IsDir(), err != nil && archiveName:
		return location{transport: anyArchive, path: path, tag: tag}, nil
	}
	return location{transport: layout, path: path, tag: tag}, nil
}

func parseReference(kind transport, reference string) (location, error) {
	if strings.HasPrefix(reference, "-") {
		return location{}, errors.New("an image's name can't start with a dash")
	}
	if _, err := name.ParseReference(reference); err != nil {
		return location{}, fmt.Errorf("%w; write [HOST/]NAME[:TAG] in lower case", err)
	}
	return location{transport: kind, reference: reference}, nil
}

// cutTag splits PATH[:TAG] at the first colon, as skopeo does, unless the whole is a path that
// exists.
func cutTag(text string) (path, tag string) {
	if exists(text) {
		return text, ""
	}
	path, tag, _ = strings.Cut(text, ":")
	return path, tag
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// parsePlatform returns nil for the empty text, which stands for every platform.
func parsePlatform(text string) (*v1.Platform, error) {
	if text == "" {
		return nil, nil
	}
	platform, err := v1.ParsePlatform(text)
	if err != nil || platform.Architecture == "" || strings.Contains(text, ",") {
		return nil, fmt.Errorf("%q is not one platform; write OS/ARCH, such as linux/arm64", text)
	}
	return platform, nil
}
