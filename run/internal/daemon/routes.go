package daemon

import (
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/shim/audit"
)

// maxRequest is above the largest audit record.
const maxRequest = 16 << 20

type none struct{}

// routes serves the daemon's socket. The paths below /v1 work across versions, for the supervisors and
// for replacing the daemon. The others are for the command line of the same build.
func (d *Daemon) routes() http.Handler {
	anyVersion, own := http.NewServeMux(), http.NewServeMux()
	handle(anyVersion, "GET /v1/daemon", func(*http.Request, none) (any, error) { return d.status(), nil })
	handle(anyVersion, "POST /v1/daemon/stop", func(*http.Request, none) (any, error) {
		d.stop()
		return nil, nil
	})
	handle(anyVersion, "GET /v1/log/check", func(*http.Request, none) (any, error) { return nil, d.log.Check() })
	handle(anyVersion, "POST /v1/runs/{name}/records", func(r *http.Request, record audit.Record) (any, error) {
		record.Run = r.PathValue("name")
		return nil, d.with(record.Run, func(*run) error { return d.record(record) })
	})
	handle(anyVersion, "PUT /v1/runs/{name}/image-hosts", func(r *http.Request, hosts []string) (any, error) {
		return nil, d.with(r.PathValue("name"), func(found *run) error {
			found.ImageHosts = hosts
			return found.save()
		})
	})

	handle(own, "GET /runs", func(*http.Request, none) (any, error) { return d.Overview(), nil })
	handle(own, "GET /runs/{name}", func(r *http.Request, _ none) (any, error) { return d.Find(r.PathValue("name")) })
	handle(own, "GET /runs/{name}/summary", func(r *http.Request, _ none) (any, error) { return d.Summary(r.PathValue("name")) })
	handle(own, "PUT /runs/{name}", func(r *http.Request, asked api.Run) (any, error) {
		return d.admit(r.PathValue("name"), asked.Created, asked.Spec)
	})
	handle(own, "DELETE /runs/{name}", func(r *http.Request, _ none) (any, error) { return nil, d.remove(r.PathValue("name")) })
	handle(own, "POST /runs/{name}/stop", func(r *http.Request, timeout time.Duration) (any, error) {
		return nil, d.Stop(r.Context(), r.PathValue("name"), timeout)
	})
	handle(own, "POST /runs/{name}/answers", func(r *http.Request, answer api.Answer) (any, error) {
		return nil, d.Answer(r.PathValue("name"), answer)
	})
	d.handleDashboard(own)

	anyVersion.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if theirs := r.Header.Get(api.VersionHeader); theirs != api.Version() {
			http.Error(w, fmt.Sprintf("the daemon is of another version (%s) than this imgtool (%s); "+
				"replace it with imgtool daemon stop, which ends no run", api.Version(), theirs), http.StatusConflict)
			return
		}
		own.ServeHTTP(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+d.token)) != 1 {
			http.Error(w, fmt.Sprintf("the daemon refuses the token, whose file was changed or removed; "+
				"replace the daemon with kill %d, which ends no run", os.Getpid()), http.StatusUnauthorized)
			return
		}
		anyVersion.ServeHTTP(w, r)
	})
}

// handle adds a route that takes and gives JSON. An error is sent as plain text.
func handle[T any](mux *http.ServeMux, pattern string, serve func(*http.Request, T) (any, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		var request T
		var answer any
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&request)
		if err == nil {
			answer, err = serve(r, request)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		_ = json.NewEncoder(w).Encode(answer) // the client may be gone
	})
}

func (d *Daemon) status() api.Daemon {
	problem := d.log.Health().Problem
	d.mu.Lock()
	defer d.mu.Unlock()
	return api.Daemon{PID: os.Getpid(), Version: api.Version(), Running: d.active(), Log: d.logPath, Problem: problem}
}
