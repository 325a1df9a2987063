// Package secrets blanks the keeper's credentials in text that it passes on or logs.
package secrets

import (
	"net/url"
	"slices"
	"strings"
	"sync"
)

// capacity bounds the short-lived tokens of a long-lived keeper. A secret is added at each use, so
// only those out of use are forgotten.
const capacity = 1024

// Set is a set of secrets. Its zero value is empty.
type Set struct {
	mu    sync.RWMutex
	known []string
}

// Add takes in secrets, as they are and as a URL would spell them.
func (s *Set) Add(secrets ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range secrets {
		for _, form := range []string{secret, url.QueryEscape(secret), url.PathEscape(secret)} {
			s.known = append(slices.DeleteFunc(s.known, func(known string) bool { return known == form }), form)
		}
	}
	s.known = s.known[max(0, len(s.known)-capacity):]
}

// Mask returns text with a * for each byte of a secret. The length stays, so a packet stays valid.
func (s *Set) Mask(text string) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, secret := range s.known {
		if secret != "" && strings.Contains(text, secret) {
			text = strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret)))
		}
	}
	return text
}
