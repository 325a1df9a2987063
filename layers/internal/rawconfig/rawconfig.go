// Package rawconfig keeps the fields of an image's config that go-containerregistry's types lack,
// such as StopTimeout, which package mutate drops.
package rawconfig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
)

type object = map[string]json.RawMessage

// Keep returns the changed image with those fields of the original's config.
func Keep(original, changed v1.Image) (v1.Image, error) {
	raw, err := original.RawConfigFile()
	if err != nil {
		return nil, fmt.Errorf("reading the image's config: %w", err)
	}
	parsed, err := v1.ParseConfigFile(bytes.NewReader(raw))
	if err != nil {
		return nil, fmt.Errorf("reading the image's config: %w", err)
	}
	known, err := json.Marshal(parsed)
	if err != nil {
		return nil, err
	}
	now, err := changed.RawConfigFile()
	if err != nil {
		return nil, err
	}
	config := restore(raw, known, now)
	if bytes.Equal(config, now) {
		return changed, nil
	}
	manifest, err := changed.Manifest()
	if err != nil {
		return nil, err
	}
	manifest = manifest.DeepCopy()
	if manifest.Config.Digest, manifest.Config.Size, err = v1.SHA256(bytes.NewReader(config)); err != nil {
		return nil, err
	}
	manifest.Config.Data = nil
	text, err := json.Marshal(manifest)
	return image{changed, config, text}, err
}

// restore adds to a JSON object the fields that the original has and its known part lacks. It
// leaves out empty ones, and compares names without case, as engines read them.
func restore(original, known, changed json.RawMessage) json.RawMessage {
	var from, seen, to object
	if json.Unmarshal(original, &from) != nil || json.Unmarshal(known, &seen) != nil || json.Unmarshal(changed, &to) != nil || to == nil {
		return changed
	}
	restored := false
	for _, name := range slices.Sorted(maps.Keys(from)) {
		value := from[name]
		switch {
		case seen[name] != nil && to[name] != nil:
			value = restore(value, seen[name], to[name])
		case has(seen, name) || has(to, name) || slices.Contains([]string{"null", `""`, "false", "[]", "{}"}, string(value)):
			continue
		}
		restored = restored || !bytes.Equal(value, to[name])
		to[name] = value
	}
	if !restored {
		return changed
	}
	text, _ := json.Marshal(to) // every value has been parsed
	return text
}

func has(o object, name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(o)), func(key string) bool { return strings.EqualFold(key, name) })
}

// image is another image with this config and manifest.
type image struct {
	v1.Image
	config, manifest []byte
}

func (i image) RawConfigFile() ([]byte, error)      { return i.config, nil }
func (i image) RawManifest() ([]byte, error)        { return i.manifest, nil }
func (i image) ConfigFile() (*v1.ConfigFile, error) { return partial.ConfigFile(i) }
func (i image) ConfigName() (v1.Hash, error)        { return partial.ConfigName(i) }
func (i image) Manifest() (*v1.Manifest, error)     { return partial.Manifest(i) }
func (i image) Digest() (v1.Hash, error)            { return partial.Digest(i) }
func (i image) Size() (int64, error)                { return partial.Size(i) }

func (i image) LayerByDigest(digest v1.Hash) (v1.Layer, error) {
	if name, err := i.ConfigName(); err == nil && name == digest {
		return partial.ConfigLayer(i)
	}
	return i.Image.LayerByDigest(digest)
}
