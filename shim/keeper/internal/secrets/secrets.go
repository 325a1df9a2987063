// Package secrets blanks the keeper's credentials in text that it passes on or logs.
package secrets

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/imgtool/imgtool/internal/secretmatch"
)

// capacity bounds the short-lived tokens of a long-lived keeper. A token is added at each use, so
// only those out of use are forgotten.
const capacity = 1024

// Set is a set of secrets, each as it is and as a URL, JSON or base64 would spell it. Its zero value
// is empty.
type Set struct {
	mu              sync.RWMutex
	lasting, recent []string
	// kept holds the entries of lasting.
	kept map[string]bool
}

// Keep adds secrets for good. It is for those that the operator gave, whose number no agent
// controls.
func (s *Set) Keep(secrets ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept == nil {
		s.kept = map[string]bool{"": true}
	}
	for _, secret := range secrets {
		for _, form := range append(spellings(secret), inBase64(secret)...) {
			if !s.kept[form] {
				// The longest come first, since masking one inside another would leave the rest.
				at, _ := slices.BinarySearchFunc(s.lasting, form, func(a, b string) int { return len(b) - len(a) })
				s.kept[form], s.lasting = true, slices.Insert(s.lasting, at, form)
			}
		}
	}
}

// Add adds short-lived tokens that an upstream has issued. Newer ones push them out in time.
func (s *Set) Add(secrets ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range secrets {
		if secret == "" {
			continue
		}
		for _, form := range spellings(secret) {
			s.recent = append(slices.DeleteFunc(s.recent, func(known string) bool { return known == form }), form)
		}
	}
	s.recent = s.recent[max(0, len(s.recent)-capacity):]
}

func spellings(secret string) []string {
	quoted, _ := json.Marshal(secret) // a string always marshals
	inJSON := string(quoted[1 : len(quoted)-1])
	return []string{secret, url.QueryEscape(secret), url.PathEscape(secret), inJSON, strings.ReplaceAll(inJSON, "/", `\/`)}
}

// inBase64 returns what a secret becomes inside a longer text in base64, at each of the three
// alignments. Of a short secret that is too little to tell it from other text.
func inBase64(secret string) (forms []string) {
	for shift := 0; shift < 3 && len(secret) >= secretmatch.MinSize; shift++ {
		encoded := base64.StdEncoding.EncodeToString(append(make([]byte, shift), secret...))
		forms = append(forms, encoded[(shift*8+5)/6:(shift+len(secret))*8/6])
	}
	return forms
}

// FoundIn tells whether text holds a secret. A short one counts only as the whole text.
func (s *Set) FoundIn(text string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.ContainsFunc(slices.Concat(s.lasting, s.recent), func(secret string) bool {
		return secretmatch.Found(secret, text)
	})
}

// Mask returns text with a * for each byte of a secret. The length stays, so a packet stays valid.
func (s *Set) Mask(text string) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, list := range [][]string{s.lasting, s.recent} {
		for _, secret := range list {
			if strings.Contains(text, secret) {
				text = strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret)))
			}
		}
	}
	return text
}
