package lfs

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/imgtool/imgtool/shim/audit"
)

// As in a batch, only these fields pass.
type (
	verifyRequest struct {
		Ref    *ref   `json:"ref,omitempty"`
		Cursor string `json:"cursor,omitempty"`
		Limit  int    `json:"limit,omitempty"`
	}
	locksResponse struct {
		Locks      []*lock `json:"locks,omitzero"`
		Ours       []*lock `json:"ours,omitzero"`
		Theirs     []*lock `json:"theirs,omitzero"`
		NextCursor string  `json:"next_cursor,omitempty"`
		Message    string  `json:"message,omitempty"`
	}
	lock struct {
		ID       string `json:"id"`
		Path     string `json:"path"`
		LockedAt string `json:"locked_at,omitempty"`
		Owner    struct {
			Name string `json:"name"`
		} `json:"owner"`
	}
)

// lockFilters are the parameters of a list of locks. A forge gives others a meaning, such as sudo.
var lockFilters = []string{"path", "id", "cursor", "limit", "refspec"}

// locks serves the two calls that only read: a GET lists locks, and a POST sorts them into ours and
// theirs before a push.
func (s *Server) locks(w http.ResponseWriter, r *http.Request) error {
	operation, path := download, "locks"
	var request any
	if r.Method == http.MethodPost {
		operation, path, request = upload, "locks/verify", new(verifyRequest)
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(request); err != nil {
			return httpError{http.StatusBadRequest, fmt.Errorf("reading the request for locks: %w", err)}
		}
	}
	if err := s.record(audit.Allowed, path); err != nil {
		return err
	}
	at, err := s.endpoint(r.Context(), operation, path)
	if err != nil {
		return err
	}
	query := at.url.Query()
	for name, values := range r.URL.Query() {
		if slices.Contains(lockFilters, name) {
			query.Set(name, values[0])
		}
	}
	at.url.RawQuery = query.Encode()
	var response locksResponse
	if _, err := s.call(r.Context(), at, request, &response); err != nil {
		return err
	}
	texts := []*string{&response.NextCursor, &response.Message}
	for _, l := range slices.Concat(response.Locks, response.Ours, response.Theirs) {
		if l != nil {
			texts = append(texts, &l.ID, &l.Path, &l.LockedAt, &l.Owner.Name)
		}
	}
	for _, text := range texts {
		*text = s.Upstream.Secrets.Mask(*text)
	}
	writeJSON(w, http.StatusOK, response)
	return nil
}
