package tree

import (
	"fmt"
	"sync/atomic"
)

// Limits on one image. They are well above real images, and bound the time and memory that a
// hostile one can take.
const (
	maxLayers   = 512
	maxEntries  = 2_000_000
	maxUnpacked = 128 << 30
	// maxListing bounds the names, link targets and kept files of all entries together.
	maxListing = 256 << 20
	// maxSteps bounds the folders and links passed while applying all entries.
	maxSteps = 100_000_000
	// maxPadding bounds what follows the end of a layer's archive.
	maxPadding = 16 << 20
	maxWindow  = 128 << 20
	// maxPath and maxLinks are the kernel's.
	maxPath  = 4096
	maxLinks = 40
	// maxFile bounds a file whose contents are asked for, maxKept such files of one layer that stay
	// in memory, and maxRereads how often a layer is read again for one that did not.
	maxFile    = 4 << 20
	maxKept    = 8 << 20
	maxRereads = 16
)

// LimitError is an image past one of the limits.
type LimitError struct {
	Limit int64
	Unit  string
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("the image is past the limit of %d %s; check that it is the image you mean, or make it smaller", e.Limit, e.Unit)
}

// usage is what some layers take of the limits.
type usage struct{ entries, unpacked, listing int64 }

// budget adds up the usage of the layers of one image, which are read in parallel.
type budget struct{ entries, unpacked, listing atomic.Int64 }

func (b *budget) spend(u usage) error {
	switch {
	case b.entries.Add(u.entries) > maxEntries:
		return &LimitError{maxEntries, "entries"}
	case u.unpacked > maxUnpacked || b.unpacked.Add(u.unpacked) > maxUnpacked:
		return &LimitError{maxUnpacked >> 30, "GiB unpacked"}
	case b.listing.Add(u.listing) > maxListing:
		return &LimitError{maxListing >> 20, "MiB of file names"}
	}
	return nil
}
