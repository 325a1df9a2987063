// Package secrets blanks the keeper's credentials in text that it passes on or logs.
package secrets

import (
	"net/url"
	"slices"
	"strings"
	"sync"
)

// capacity bounds the short-lived tokens of a long-lived keeper. A token is added at each use, so
// only those out of use are forgotten.
const capacity = 1024

// Set is a set of secrets, each as it is and as a URL would spell it. Its zero value is empty.
type Set struct {
	mu              sync.RWMutex
	lasting, recent []string
}

// Keep adds secrets for good. It is for those that the operator gave, whose number no agent
// controls.
func (s *Set) Keep(secrets ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lasting = withSpellings(s.lasting, secrets)
}

// Add adds short-lived tokens that an upstream has issued. Newer ones push them out in time.
func (s *Set) Add(secrets ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recent = withSpellings(s.recent, secrets)
	s.recent = s.recent[max(0, len(s.recent)-capacity):]
}

// withSpellings puts each spelling of the secrets at the end of the list.
func withSpellings(list, secrets []string) []string {
	for _, secret := range secrets {
		for _, form := range []string{secret, url.QueryEscape(secret), url.PathEscape(secret)} {
			list = append(slices.DeleteFunc(list, func(known string) bool { return known == form }), form)
		}
	}
	return list
}

// Mask returns text with a * for each byte of a secret. The length stays, so a packet stays valid.
func (s *Set) Mask(text string) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, list := range [][]string{s.lasting, s.recent} {
		for _, secret := range list {
			if secret != "" && strings.Contains(text, secret) {
				text = strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret)))
			}
		}
	}
	return text
}
