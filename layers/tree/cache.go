package tree

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/internal/cache"
)

// Notes is a cache that keeps values from one run to the next.
type Notes interface {
	Recall(key string, value any) bool
	Remember(key string, value any) error
}

// ReadWithNotes is Read, but takes a layer's listing from the notes if this executable has read
// that layer before. Such a layer's blob is not opened, so this is only for blobs that the caller
// wrote, and that are checked again on their way out.
func (r *Reader) ReadWithNotes(ctx context.Context, image v1.Image, origin string, notes Notes) (*Tree, error) {
	return r.readNoted(ctx, image, origin, notes, []string{origin})
}

// readNoted reads an image with the help of notes. A noted layer's blob is hashed unless its origin
// is among the trusted.
func (r *Reader) readNoted(ctx context.Context, image v1.Image, origin string, notes Notes, trusted []string) (*Tree, error) {
	blobs, err := blobsOf(image)
	if err != nil {
		return nil, err
	}
	self, err := cache.Fingerprint()
	if err != nil {
		return nil, err
	}
	uncached := map[string]layerKey{}
	for _, b := range blobs {
		layer := layerKey{b.digest, b.diffID, b.size}
		key := fmt.Sprintln("listing", self, layer)
		if l := r.recall(notes, key); l != nil {
			r.layers.LoadOrStore(layer, &readLayer{listing: l, origins: slices.Clip(trusted)})
		} else {
			uncached[key] = layer
		}
	}
	t, err := r.read(ctx, image, origin)
	if err != nil {
		return nil, err
	}
	for key, layer := range uncached {
		slot, _ := r.layers.Load(layer)
		if err := remember(notes, key, slot.(*readLayer).listing); err != nil {
			return nil, fmt.Errorf("noting a layer's files: %w", err)
		}
	}
	return t, nil
}

// savedListing is a listing in the fields that gob can see. JSON would spoil names that aren't
// UTF-8.
type savedListing struct {
	Entries          []savedEntry
	Unpacked, Listed int64
}

type savedEntry struct {
	Entry                   Entry
	Data                    string
	Kind                    kind
	DriverDependent, Opaque bool
}

func remember(notes Notes, key string, l *listing) error {
	saved := savedListing{Unpacked: l.usage.unpacked, Listed: l.usage.listing}
	for _, e := range l.entries {
		saved.Entries = append(saved.Entries, savedEntry{*e, e.data, e.kind, e.driverDependent, e.opaque})
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(saved); err != nil {
		return err
	}
	return notes.Remember(key, data.Bytes())
}

// recall returns nil unless the notes have a listing with every file that this Reader keeps.
func (r *Reader) recall(notes Notes, key string) *listing {
	var data []byte
	var saved savedListing
	if !notes.Recall(key, &data) || gob.NewDecoder(bytes.NewReader(data)).Decode(&saved) != nil {
		return nil
	}
	l := &listing{usage: usage{int64(len(saved.Entries)), saved.Unpacked, saved.Listed}}
	for _, s := range saved.Entries {
		e := s.Entry
		e.data, e.kind, e.driverDependent, e.opaque = s.Data, s.Kind, s.DriverDependent, s.Opaque
		if _, kept := e.Kept(); !kept && e.IsFile() && e.Size <= maxFile && r.Keep != nil && r.Keep(e.Name) {
			return nil
		}
		l.entries = append(l.entries, &e)
	}
	return l
}
