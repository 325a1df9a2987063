package lfs

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/imgtool/imgtool/shim/audit"
)

const (
	ticketHeader = "Deny-Gate-Ticket"
	// redirectPrefix is followed by a ticket, since a redirect can't change a header.
	redirectPrefix = "transfer/redirect/"
)

// ticket is one action as upstream gave it. The client carries it, encrypted, so the keeper keeps
// no state.
type ticket struct {
	Action string
	Object pointer
	URL    string
	Header http.Header
}

// sealer encrypts tickets with a key that never leaves this process. Its zero value is ready.
type sealer struct {
	once sync.Once
	aead cipher.AEAD
}

func (s *sealer) cipher() cipher.AEAD {
	s.once.Do(func() {
		// None of these fails for a key of this size.
		key := make([]byte, 32)
		_, _ = rand.Read(key)
		block, _ := aes.NewCipher(key)
		s.aead, _ = cipher.NewGCMWithRandomNonce(block)
	})
	return s.aead
}

func (s *sealer) seal(t ticket) string {
	plain, _ := json.Marshal(t) // strings and numbers always marshal
	return base64.RawURLEncoding.EncodeToString(s.cipher().Seal(nil, nil, plain, nil))
}

func (s *sealer) open(text string) (t ticket, err error) {
	sealed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return t, err
	}
	plain, err := s.cipher().Open(nil, nil, sealed, nil)
	if err != nil {
		return t, err
	}
	err = json.Unmarshal(plain, &t)
	return t, err
}

// transfer carries out a ticket's action. The method and the URL come from the ticket, never from
// the client.
func (s *Server) transfer(w http.ResponseWriter, r *http.Request, base, path string) error {
	sealed, redirected := strings.CutPrefix(path, redirectPrefix)
	if !redirected {
		sealed = r.Header.Get(ticketHeader)
	}
	t, err := s.sealer.open(sealed)
	if err != nil {
		return httpError{http.StatusForbidden, errors.New("this transfer was not given out by this keeper; run the command again")}
	}
	to := target{header: t.Header}
	if to.url, err = url.Parse(t.URL); err != nil {
		return errors.New("the LFS server names no URL")
	}
	switch t.Action {
	case download:
		return s.download(w, r, to)
	case upload:
		return s.upload(w, r, base, to, t.Object)
	}
	_, err = s.call(r.Context(), to, t.Object, nil)
	return err
}

func (s *Server) download(w http.ResponseWriter, r *http.Request, from target) error {
	header := http.Header{}
	if span := r.Header.Get("Range"); span != "" {
		header.Set("Range", span)
	}
	response, _, err := s.fetch(r.Context(), from, header, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for _, name := range []string{"Content-Length", "Content-Range", "Content-Encoding"} {
		if value := response.Header.Get(name); value != "" {
			w.Header().Set(name, value)
		}
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.WriteHeader(response.StatusCode)
	// It is too late to tell git-lfs, but it checks the hash.
	if _, err := io.Copy(w, response.Body); err != nil && r.Context().Err() == nil {
		_ = s.record(audit.Failed, "a download was cut short: "+err.Error())
	}
	return nil
}

// upload passes an object on. The keeper has no copy to send again, so after a redirect it has the
// client repeat the upload, with a ticket for the new place.
func (s *Server) upload(w http.ResponseWriter, r *http.Request, base string, to target, object pointer) error {
	if to.header.Get("Content-Type") == "" {
		to.header.Set("Content-Type", "application/octet-stream")
	}
	body := &hashCheckingReader{from: r.Body, left: object.Size, oid: object.OID, sum: sha256.New()}
	if body.left == 0 && !body.matches() {
		return errWrongContent
	}
	// The server may answer early, but git-lfs reads no answer until it has sent everything.
	defer func() { _, _ = io.Copy(io.Discard, body) }()
	response, err := s.send(r.Context(), http.MethodPut, to, nil, body, object.Size)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if !isRedirect(response) {
		return s.statusError(response)
	}
	if to, err = to.follow(response.Header.Get("Location")); err != nil {
		return err
	}
	next := ticket{Action: upload, Object: object, URL: to.url.String(), Header: to.header}
	w.Header().Set("Location", base+redirectPrefix+s.sealer.seal(next))
	w.WriteHeader(http.StatusTemporaryRedirect)
	return nil
}

var errWrongContent = httpError{http.StatusUnprocessableEntity, errors.New("the upload does not match its object's SHA-256")}

// hashCheckingReader reads an upload, and fails before its last bytes if it doesn't match its
// object ID. Plain storage behind an LFS server would accept it, and replace a file that main uses.
type hashCheckingReader struct {
	// mu is needed because a transport may still read after it has returned a response.
	mu   sync.Mutex
	from io.Reader
	left int64
	oid  string
	sum  hash.Hash
}

func (c *hashCheckingReader) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.left <= 0 {
		return 0, io.EOF
	}
	n, err := c.from.Read(p[:min(int64(len(p)), c.left)])
	c.sum.Write(p[:n])
	c.left -= int64(n)
	if c.left == 0 && !c.matches() {
		return 0, errWrongContent
	}
	return n, err
}

func (c *hashCheckingReader) matches() bool { return hex.EncodeToString(c.sum.Sum(nil)) == c.oid }
