package dashboard

import (
	"cmp"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"path"
	"time"

	"github.com/imgtool/imgtool/run/internal/api"
)

const (
	maxBody = 4 << 10
	// throttle is the least time between two updates, however busy the agents are.
	throttle = 500 * time.Millisecond
	// heartbeat is the most, so that the page can tell a quiet daemon from a dead connection.
	heartbeat = 5 * time.Second
)

func (s *Server) routes() http.Handler {
	private := http.NewServeMux()
	// The stream is a POST since browsers name no origin in a GET.
	private.HandleFunc("POST /api/live", s.serveLive)
	handle(private, "GET /api/runs/{name}/summary", s.summary)
	handle(private, "GET /api/runs/{name}/records", s.records)
	handle(private, "POST /api/runs/{name}/answers", func(r *http.Request) (any, error) {
		var answer api.Answer
		if err := json.NewDecoder(r.Body).Decode(&answer); err != nil {
			return nil, err
		}
		return nil, s.daemon.Answer(r.PathValue("name"), answer)
	})
	handle(private, "POST /api/runs/{name}/stop", func(r *http.Request) (any, error) {
		return nil, s.daemon.Stop(r.Context(), r.PathValue("name"), api.StopTimeout)
	})

	open := http.NewServeMux()
	open.Handle("/api/", s.needToken(private))
	open.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	handle(open, "POST /pair", func(r *http.Request) (any, error) {
		var code string
		if err := json.NewDecoder(r.Body).Decode(&code); err != nil {
			return nil, err
		}
		return s.keys.trade(code)
	})
	open.HandleFunc("GET /{$}", serveFile)
	open.HandleFunc("GET /{file}", serveFile)
	return guard(http.MaxBytesHandler(open, maxBody))
}

// contentTypes are fixed here since the machine's own table may be wrong, and browsers may not guess.
var contentTypes = map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

func serveFile(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(r.PathValue("file"), "index.html")
	text, err := fs.ReadFile(files, "page/"+name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)]+"; charset=utf-8")
	_, _ = w.Write(text)
}

// handle adds a route that answers in JSON. An error is sent as plain text.
func handle(mux *http.ServeMux, pattern string, serve func(*http.Request) (any, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		answer, err := serve(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // the page may be gone
	})
}

// serveLive sends the overview as a line of JSON, and again after each change.
func (s *Server) serveLive(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	for r.Context().Err() == nil {
		changed := s.daemon.Changed()
		if json.NewEncoder(w).Encode(s.daemon.Overview()) != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(throttle)
		select {
		case <-r.Context().Done():
		case <-changed:
		case <-time.After(heartbeat - throttle):
		}
	}
}
