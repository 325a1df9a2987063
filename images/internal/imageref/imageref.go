// Package imageref tells the image references that name their registry from those that would get
// the public default.
package imageref

import "strings"

// HasHost reports whether a reference starts with a registry's host. As in Docker, a host is
// localhost or has a dot or a port, and a slash follows it.
func HasHost(reference string) bool {
	first, _, nested := strings.Cut(reference, "/")
	return nested && (strings.ContainsAny(first, ".:") || first == "localhost")
}
