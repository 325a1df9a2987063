package lfs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/audit"
)

// pointer names an object.
type pointer struct {
	OID  string `json:"oid"`
	Size int64  `json:"size"`
}

// Both directions are decoded and encoded again, so that only these fields pass.
type (
	batchRequest struct {
		Operation string    `json:"operation"`
		Transfers []string  `json:"transfers"`
		Objects   []pointer `json:"objects"`
		Ref       *ref      `json:"ref,omitempty"`
	}
	ref struct {
		Name string `json:"name"`
	}
	batchResponse struct {
		Transfer string   `json:"transfer"`
		Objects  []object `json:"objects"`
	}
	object struct {
		pointer
		Authenticated bool               `json:"authenticated"`
		Actions       map[string]*action `json:"actions,omitempty"`
		Error         *struct {
			Code    int    `json:"code"`
			Message string `json:"message"`
		} `json:"error,omitempty"`
	}
	action struct {
		Href      string            `json:"href"`
		Header    map[string]string `json:"header,omitempty"`
		ExpiresIn int64             `json:"expires_in,omitempty"`
		ExpiresAt time.Time         `json:"expires_at,omitzero"`
	}
)

func (s *Server) batch(w http.ResponseWriter, r *http.Request, base string) error {
	request, err := readBatch(http.MaxBytesReader(w, r.Body, maxRequest))
	if err != nil {
		return httpError{http.StatusBadRequest, fmt.Errorf("reading the LFS batch: %w", err)}
	}
	if err := s.admit(request); err != nil {
		return err
	}
	at, err := s.endpoint(r.Context(), request.Operation, "objects/batch")
	if err != nil {
		return err
	}
	var response batchResponse
	// After a redirect to another host at has no credential, so that host can't say where one goes.
	if at, err = s.call(r.Context(), at, request, &response); err != nil {
		return err
	}
	response.Transfer = "basic"
	for i := range response.Objects {
		if err := s.rewriteActions(&response.Objects[i], request.Operation, base, at); err != nil {
			return err
		}
	}
	writeJSON(w, http.StatusOK, response)
	return nil
}

func readBatch(body io.Reader) (batchRequest, error) {
	var request batchRequest
	if err := json.NewDecoder(body).Decode(&request); err != nil {
		return request, err
	}
	if request.Operation != download && request.Operation != upload {
		return request, errors.New("the operation is neither download nor upload")
	}
	for _, p := range request.Objects {
		if len(p.OID) != 64 || strings.Trim(p.OID, "0123456789abcdef") != "" || p.Size < 0 {
			return request, errors.New("an object needs a SHA-256 and a size")
		}
	}
	request.Transfers = []string{"basic"}
	return request, nil
}

func (s *Server) admit(request batchRequest) error {
	if request.Operation == upload {
		// The batch's ref decides nothing: an upload moves no ref, and git lfs push --object-id
		// names whichever branch is checked out.
		if len(s.Policy.Git.Lanes) == 0 {
			return refusal("the policy has no lanes, so it allows no push and no LFS upload")
		}
		if err := s.Journal.Check(); err != nil {
			return httpError{http.StatusForbidden, err}
		}
	}
	return s.record(audit.Allowed, fmt.Sprintf("%s, objects: %d", request.Operation, len(request.Objects)))
}

// rewriteActions replaces an object's actions by ones that lead to the keeper, each with the
// original in an encrypted ticket.
func (s *Server) rewriteActions(o *object, operation, base string, from target) error {
	for name, a := range o.Actions {
		if a == nil || name != operation && (name != verify || operation != upload) {
			delete(o.Actions, name)
			continue
		}
		to, err := from.follow(a.Href)
		if err != nil {
			return err
		}
		t := ticket{Action: name, Object: o.pointer, URL: to.url.String(), Header: to.header}
		if o.Authenticated {
			t.Header = http.Header{}
		}
		for key, value := range a.Header {
			t.Header.Set(key, value)
		}
		a.Href, a.Header = base+"transfer/"+name, map[string]string{ticketHeader: s.sealer.seal(t)}
	}
	o.Authenticated = true
	if o.Error != nil {
		o.Error.Message = s.Upstream.ErrorText(errors.New(o.Error.Message))
	}
	return nil
}
