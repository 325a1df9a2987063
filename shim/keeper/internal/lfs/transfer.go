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
	"sync"
)

const (
	ticketHeader = "Deny-Gate-Ticket"
	maxRedirects = 5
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
func (s *Server) transfer(w http.ResponseWriter, r *http.Request) error {
	t, err := s.sealer.open(r.Header.Get(ticketHeader))
	if err != nil {
		return httpError{http.StatusForbidden, errors.New("this transfer was not given out by this keeper; run the command again")}
	}
	to, err := url.Parse(t.URL)
	if err != nil {
		return errors.New("the LFS server names no URL")
	}
	switch t.Action {
	case download:
		return s.download(w, r, to, t.Header)
	case upload:
		return s.upload(r, to, t)
	}
	return s.post(r.Context(), to, t.Header, t.Object, nil)
}

func (s *Server) download(w http.ResponseWriter, r *http.Request, from *url.URL, header http.Header) error {
	for range maxRedirects {
		if span := r.Header.Get("Range"); span != "" {
			header.Set("Range", span)
		}
		response, err := s.send(r.Context(), http.MethodGet, from, header, nil, 0)
		if err != nil {
			return err
		}
		if response.StatusCode/100 != 3 {
			return copyResponse(w, response)
		}
		_ = response.Body.Close()
		next, err := from.Parse(response.Header.Get("Location"))
		if err != nil || !mayFollow(from, next) {
			break
		}
		if !sameOrigin(from, next) {
			header = http.Header{}
		}
		from = next
	}
	return errors.New("the LFS server redirects too often, or to a less secure URL")
}

func copyResponse(w http.ResponseWriter, response *http.Response) error {
	defer response.Body.Close()
	if err := statusError(response); err != nil {
		return err
	}
	for _, name := range []string{"Content-Length", "Content-Range", "Content-Encoding"} {
		if value := response.Header.Get(name); value != "" {
			w.Header().Set(name, value)
		}
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.WriteHeader(response.StatusCode)
	// git-lfs checks the hash, so it notices a download that is cut short.
	_, _ = io.Copy(w, response.Body)
	return nil
}

func (s *Server) upload(r *http.Request, to *url.URL, t ticket) error {
	if t.Header.Get("Content-Type") == "" {
		t.Header.Set("Content-Type", "application/octet-stream")
	}
	body := &hashCheckingReader{from: r.Body, left: t.Object.Size, oid: t.Object.OID, sum: sha256.New()}
	if body.left == 0 && !body.matches() {
		return errWrongContent
	}
	response, err := s.send(r.Context(), http.MethodPut, to, t.Header, body, t.Object.Size)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return statusError(response)
}

var errWrongContent = httpError{http.StatusUnprocessableEntity, errors.New("the upload does not match its object's SHA-256")}

// hashCheckingReader reads an upload, and fails before its last bytes if it doesn't match its
// object ID. Plain storage behind an LFS server would accept it, and replace a file that main uses.
type hashCheckingReader struct {
	from io.Reader
	left int64
	oid  string
	sum  hash.Hash
}

func (c *hashCheckingReader) Read(p []byte) (int, error) {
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
