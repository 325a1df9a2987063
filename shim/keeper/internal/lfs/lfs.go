// Package lfs serves git-lfs. Upstream's answer to a batch holds URLs and headers that are
// credentials in themselves, so the client gets them encrypted, and the keeper makes each transfer.
package lfs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/journal"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/keeper/internal/verdict"
	"github.com/imgtool/imgtool/shim/policy"
)

const (
	mediaType = "application/vnd.git-lfs+json"
	// git-lfs asks for 100 objects at a time.
	maxBatch    = 1 << 20
	maxResponse = 16 << 20
)

// The operations of a batch, and the actions that it gives.
const (
	download = "download"
	upload   = "upload"
	verify   = "verify"
)

// Server is the LFS server of one repository.
type Server struct {
	Policy   policy.Policy
	Upstream *remote.Remote
	Journal  *journal.Journal

	sealer sealer
}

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
		Ref       *struct {
			Name string `json:"name"`
		} `json:"ref,omitempty"`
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

// httpError is an error with the status that git-lfs should see.
type httpError struct {
	status int
	error
}

func (f httpError) Unwrap() error { return f.error }

// Serve answers a request for what lies below info/lfs. The client reaches that folder at base.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, base, path string) {
	var err error
	switch {
	case path == "objects/batch" && r.Method == http.MethodPost:
		err = s.batch(w, r, base)
	case strings.HasPrefix(path, "transfer/"):
		err = s.transfer(w, r)
	default:
		// To git-lfs this status means that there is no locking.
		writeJSON(w, http.StatusNotImplemented,
			map[string]string{"message": "deny-gate: the keeper offers LFS transfers and no locks"})
	}
	if err == nil {
		return
	}
	record := audit.Record{Kind: audit.LFS, Outcome: audit.Failed, Target: s.Upstream.URL, Detail: err.Error()}
	status := http.StatusBadGateway
	if f, ok := errors.AsType[httpError](err); ok {
		status = f.status
	}
	if refusal, ok := errors.AsType[*verdict.Refusal](err); ok {
		record.Outcome, record.Rule, status = audit.Refused, string(refusal.Rule.ID), http.StatusForbidden
	}
	s.Journal.Note(record)
	writeJSON(w, status, map[string]string{"message": s.Upstream.ErrorText(err)})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", mediaType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (s *Server) batch(w http.ResponseWriter, r *http.Request, base string) error {
	request, err := readBatch(http.MaxBytesReader(w, r.Body, maxBatch))
	if err != nil {
		return httpError{http.StatusBadRequest, fmt.Errorf("reading the LFS batch: %w", err)}
	}
	if err := s.admit(request); err != nil {
		return err
	}
	endpoint, credential, err := s.Upstream.LFS(r.Context(), request.Operation)
	if err != nil {
		return err
	}
	var response batchResponse
	if err := s.post(r.Context(), endpoint.JoinPath("objects/batch"), credential, request, &response); err != nil {
		return err
	}
	response.Transfer = "basic"
	for i := range response.Objects {
		if err := s.rewriteActions(&response.Objects[i], request.Operation, base, endpoint, credential); err != nil {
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
		// git-lfs uploads before git pushes. This keeps back the files of a push that will be
		// refused.
		if request.Ref != nil && strings.HasPrefix(request.Ref.Name, "refs/") {
			if err := verdict.Check(s.Policy, []policy.Update{{Ref: request.Ref.Name}}); err != nil {
				return err
			}
		}
		if err := s.Journal.Check(); err != nil {
			return httpError{http.StatusForbidden, err}
		}
	}
	detail := fmt.Sprintf("%s, objects: %d", request.Operation, len(request.Objects))
	return s.Journal.Record(audit.Record{Kind: audit.LFS, Outcome: audit.Allowed, Target: s.Upstream.URL, Detail: detail})
}

// rewriteActions replaces an object's actions by ones that lead to the keeper, each with the
// original in an encrypted ticket.
func (s *Server) rewriteActions(o *object, operation, base string, endpoint *url.URL, credential http.Header) error {
	for name, a := range o.Actions {
		if a == nil || name != operation && (name != verify || operation != upload) {
			delete(o.Actions, name)
			continue
		}
		to, err := endpoint.Parse(a.Href)
		if err != nil || !mayFollow(endpoint, to) {
			return errors.New("the LFS server names a URL that is not as secure as its own")
		}
		t := ticket{Action: name, Object: o.pointer, URL: to.String(), Header: http.Header{}}
		if sameOrigin(endpoint, to) && !o.Authenticated {
			t.Header = credential.Clone()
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

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host) }

func mayFollow(from, to *url.URL) bool {
	return to.Scheme == "https" || to.Scheme == "http" && from.Scheme == "http"
}

// post sends JSON. With a nil response, only the status counts.
func (s *Server) post(ctx context.Context, to *url.URL, header http.Header, request, response any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	header = header.Clone()
	header.Set("Content-Type", mediaType)
	header.Set("Accept", mediaType)
	reply, err := s.send(ctx, http.MethodPost, to, header, bytes.NewReader(body), int64(len(body)))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if err := statusError(reply); err != nil || response == nil {
		return err
	}
	if json.NewDecoder(io.LimitReader(reply.Body, maxResponse)).Decode(response) != nil {
		return errors.New("the LFS server's answer is no batch response")
	}
	return nil
}

// send makes one request to the LFS server. Its errors leave out the URL, which may be signed.
func (s *Server) send(ctx context.Context, method string, to *url.URL, header http.Header,
	body io.Reader, size int64) (*http.Response, error) {
	request := (&http.Request{Method: method, URL: to, Header: header.Clone(), Body: http.NoBody, ContentLength: size}).WithContext(ctx)
	if size > 0 {
		request.Body = io.NopCloser(body)
	}
	if password, found := to.User.Password(); found && header.Get("Authorization") == "" {
		request.SetBasicAuth(to.User.Username(), password)
	}
	request.Header.Set("User-Agent", "git-lfs/deny-gate-keeper")
	response, err := s.Upstream.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("reaching the LFS server %s: %w", to.Host, err)
	}
	return response, nil
}

// statusError returns the error of a failed response, without its body. A 401 becomes a 403, since
// git-lfs would otherwise ask for a password.
func statusError(response *http.Response) error {
	code := response.StatusCode
	if code/100 == 2 {
		return nil
	}
	err := fmt.Errorf("the LFS server answers %d %s", code, http.StatusText(code))
	switch {
	case code == http.StatusUnauthorized:
		return httpError{http.StatusForbidden, err}
	case code/100 == 4 && code != http.StatusProxyAuthRequired:
		return httpError{code, err}
	}
	return err
}
