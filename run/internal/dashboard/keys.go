package dashboard

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"slices"
	"sync"
	"time"
)

// codeLifetime leaves time to set up ssh -L.
const codeLifetime = 5 * time.Minute

var (
	errUsed    = errors.New("this link was already used")
	errExpired = errors.New("this link has expired")
	errUnknown = errors.New("this link is incomplete, or the daemon has restarted since it was made")
)

// keys holds the pair codes, and the token that each was traded for. They live only in memory.
type keys struct {
	mu       sync.Mutex
	pairings []pairing
}

type pairing struct {
	code    string
	expires time.Time
	// token is empty until the code is used.
	token string
}

func (k *keys) newCode() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	// Round(0) picks the wall clock, which goes on while the machine sleeps.
	p := pairing{code: rand.Text(), expires: time.Now().Round(0).Add(codeLifetime)}
	k.pairings = append(k.pairings, p)
	return p.code
}

// trade returns a new token for a code, once.
func (k *keys) trade(code string) (string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	i := slices.IndexFunc(k.pairings, func(p pairing) bool { return same(p.code, code) })
	switch {
	case i < 0:
		return "", errUnknown
	case k.pairings[i].token != "":
		return "", errUsed
	case time.Now().After(k.pairings[i].expires):
		return "", errExpired
	}
	k.pairings[i].token = rand.Text()
	return k.pairings[i].token, nil
}

func (k *keys) isToken(token string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return token != "" && slices.ContainsFunc(k.pairings, func(p pairing) bool { return same(p.token, token) })
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
