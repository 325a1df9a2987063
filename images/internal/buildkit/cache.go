package buildkit

import (
	"fmt"
	"strings"

	"github.com/distribution/reference"
	"github.com/moby/buildkit/client"
	"github.com/tonistiigi/go-csvvalue"
)

// CacheImport reads the value of --cache-from: a registry reference, or buildctl's type=...,key=value form.
func CacheImport(value string) (client.CacheOptionsEntry, error) {
	return parseCache(value, map[string]string{})
}

// CacheExport reads the value of --cache-to, which is spelled as that of --cache-from.
func CacheExport(value string) (client.CacheOptionsEntry, error) {
	// One export holds several images, so all their steps are in the middle of its graph. Their
	// layers lie uncompressed in BuildKit, and would travel so.
	entry, err := parseCache(value, map[string]string{"mode": "max", "compression": "gzip", "force-compression": "true"})
	if err == nil && (entry.Attrs["mode"] != "max" || entry.Type == "inline") {
		err = fmt.Errorf("%q would not hold every step; name a registry reference, without mode=min or type=inline", value)
	}
	return entry, err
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
	if entry.Type == "registry" {
		attributes["ref"] = strings.TrimPrefix(attributes["ref"], "docker://")
		if _, err := reference.ParseNormalizedNamed(attributes["ref"]); err != nil {
			return entry, fmt.Errorf("%q is no registry reference (%w); write one such as registry.example.com/team/cache:main", attributes["ref"], err)
		}
	}
	return entry, nil
}
