package daemon

import (
	"net/http"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/run/internal/dashboard"
	"github.com/imgtool/imgtool/shim/audit"
)

// handleDashboard adds the route that opens the dashboard and returns its URL.
func (d *Daemon) handleDashboard(mux *http.ServeMux) {
	server := dashboard.New(d)
	handle(mux, "POST /dashboard", func(_ *http.Request, port uint16) (any, error) { return server.Open(port) })
}

// Records returns those of a run that a query picks, without those of an earlier run of its name.
func (d *Daemon) Records(name string, q history.Query) ([]audit.Record, error) {
	r, err := d.Find(name)
	if err != nil {
		return nil, err
	}
	q.Run, q.Since = name, r.Created
	return d.log.Records(q)
}
