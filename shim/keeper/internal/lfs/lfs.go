// Package lfs serves git-lfs. Upstream's answer to a batch holds URLs and headers that are
// credentials in themselves, so the client gets them encrypted, and the keeper makes each transfer.
package lfs

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/journal"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/policy"
)

const (
	mediaType = "application/vnd.git-lfs+json"
	// git-lfs asks for 100 objects at a time.
	maxRequest  = 1 << 20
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

// httpError is an error with the status that git-lfs should see.
type httpError struct {
	status int
	error
}

func (f httpError) Unwrap() error { return f.error }

// refusal is a request that the keeper doesn't allow.
type refusal string

func (r refusal) Error() string { return string(r) }

// Serve answers a request for what lies below info/lfs. The client reaches that folder at base.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, base, path string) {
	var err error
	switch route := r.Method + " " + path; {
	case route == "POST objects/batch":
		err = s.batch(w, r, base)
	case route == "GET locks", route == "POST locks/verify":
		err = s.locks(w, r)
	case strings.HasPrefix(path, "transfer/"):
		err = s.transfer(w, r, base, path)
	default:
		err = refusal("the keeper transfers LFS objects and lists locks; it creates and removes no lock")
	}
	if err == nil {
		return
	}
	status, outcome := http.StatusBadGateway, audit.Failed
	if f, ok := errors.AsType[httpError](err); ok {
		status = f.status
	} else if errors.As(err, new(refusal)) {
		status, outcome = http.StatusForbidden, audit.Refused
	}
	if failed, ok := errors.AsType[serverError](err); ok && failed.retryAfter != "" {
		w.Header().Set("Retry-After", failed.retryAfter)
	}
	// git-lfs asks for locks at each push, and these statuses only say that there is no locking.
	noLocking := status == http.StatusNotFound || status == http.StatusNotImplemented
	if !noLocking || !strings.HasPrefix(path, "locks") {
		_ = s.record(outcome, err.Error())
	}
	writeJSON(w, status, map[string]string{"message": s.Upstream.ErrorText(err)})
}

func (s *Server) record(outcome audit.Outcome, detail string) error {
	return s.Journal.Record(audit.Record{Kind: audit.LFS, Outcome: outcome, Target: s.Upstream.URL, Detail: detail})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", mediaType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
