// Package secretmatch decides whether a text holds a secret.
package secretmatch

import (
	"slices"
	"strings"
)

// MinSize is the length below which a secret could be part of an innocent text by chance.
const MinSize = 8

// Found tells whether the secret is in one of a text's readings, the first of which is the text as it is.
// A short secret counts only as that whole text.
func Found(secret string, readings ...string) bool {
	if len(secret) < MinSize {
		return readings[0] == secret
	}
	return slices.ContainsFunc(readings, func(text string) bool { return strings.Contains(text, secret) })
}
