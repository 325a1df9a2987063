package buildkit

import (
	"fmt"
	"strings"

	"github.com/distribution/reference"
	"github.com/moby/buildkit/client"
	"github.com/tonistiigi/go-csvvalue"

	"github.com/imgtool/imgtool/images/internal/imageref"
)

// CacheImport reads the value of --cache-from: a registry reference, or buildctl's
// type=...,key=value form.
func CacheImport(value string) (client.CacheOptionsEntry, error) {
	entry, err := parseCache(value, map[string]string{})
	if err != nil {
		return entry, err
	}
	return entry, normaliseRef(entry)
}

// CacheExport reads the value of --cache-to, which is spelled as that of --cache-from. A registry
// must be named by its host, docker:// or type=registry, so that a folder's name never becomes a
// push.
func CacheExport(value string) (client.CacheOptionsEntry, error) {
	// One export holds several images, so all their steps are in the middle of its graph. Their
	// layers lie uncompressed in BuildKit, and would travel so.
	entry, err := parseCache(value, map[string]string{"mode": "max", "compression": "gzip", "force-compression": "true"})
	if err != nil {
		return entry, err
	}
	if entry.Attrs["mode"] != "max" || entry.Type == "inline" {
		return entry, fmt.Errorf("%q would not hold every step; name a registry reference, without mode=min or type=inline", value)
	}
	ref := entry.Attrs["ref"]
	if err := normaliseRef(entry); err != nil {
		return entry, err
	}
	named := strings.Contains(value, "type=") || strings.HasPrefix(ref, "docker://") || imageref.HasHost(ref)
	if !named {
		return entry, fmt.Errorf("%[1]q could be a folder or a cache in a public registry; write type=local,dest=%[1]s for the folder, or docker://%[1]s to push", ref)
	}
	return entry, nil
}

func parseCache(value string, attributes map[string]string) (client.CacheOptionsEntry, error) {
	entry := client.CacheOptionsEntry{Type: "registry", Attrs: attributes}
	fields := []string{"ref=" + value}
	if strings.Contains(value, "=") {
		var err error
		if fields, err = csvvalue.Fields(value, nil); err != nil {
			return entry, fmt.Errorf("%q: %w; write type=registry,ref=REFERENCE", value, err)
		}
	}
	for _, field := range fields {
		switch name, value, ok := strings.Cut(field, "="); {
		case !ok:
			return entry, fmt.Errorf("%q has no value; write type=registry,ref=REFERENCE", field)
		case name == "type":
			entry.Type = value
		default:
			attributes[name] = value
		}
	}
	return entry, nil
}

// normaliseRef takes docker:// off a registry cache's reference, and checks the rest.
func normaliseRef(entry client.CacheOptionsEntry) error {
	if entry.Type != "registry" {
		return nil
	}
	ref := strings.TrimPrefix(entry.Attrs["ref"], "docker://")
	if _, err := reference.ParseNormalizedNamed(ref); err != nil {
		return fmt.Errorf("%q is no registry reference (%w); write one such as registry.example.com/team/cache:main", ref, err)
	}
	entry.Attrs["ref"] = ref
	return nil
}
