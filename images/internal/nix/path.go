// Package nix has Nix realise a spec's installables, and makes layers of their closure. It reads
// the store only through the nix command, so a daemon's, a private or a remote store all work.
package nix

import (
	"path"
	"regexp"
	"strings"
)

// Path is one store path of a closure, as nix path-info describes it.
type Path struct {
	Path       string   `json:"path"`
	NarHash    string   `json:"narHash"`
	NarSize    int64    `json:"narSize"`
	References []string `json:"references"`
}

var storePath = regexp.MustCompile(`^(/\w[\w.+-]*)+/[0-9a-df-np-sv-z]{32}-[\w.+?=-]+$`)

// IsStorePath tells whether text has the form of a store path.
func IsStorePath(text string) bool { return storePath.MatchString(text) }

// Name returns a store path without its folder and hash, such as git-2.47.1.
func Name(storePath string) string {
	_, name, _ := strings.Cut(path.Base(storePath), "-")
	return name
}
