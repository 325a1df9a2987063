// Package dashboard serves the page on which the owner watches and steers the named runs.
package dashboard

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/shim/audit"
)

// address is the one loopback address that no keeper dials, whatever its policy allows.
var address = netip.AddrFrom4([4]byte{127, 0, 0, 86})

//go:embed page
var files embed.FS

// Daemon is what the page reads and steers.
type Daemon interface {
	Overview() api.Overview
	Changed() <-chan struct{}
	Summary(name string) (history.Summary, error)
	Records(name string, q history.Query) ([]audit.Record, error)
	Answer(name string, answer api.Answer) error
	Stop(ctx context.Context, name string, timeout time.Duration) error
}

// Server listens nowhere until it is opened, and from then on until the process ends.
type Server struct {
	daemon Daemon
	keys   keys

	mu sync.Mutex
	// ports are those that it listens on. Asking for another closes none, since a page may be open there.
	ports []uint16
}

// New returns the dashboard of a daemon.
func New(daemon Daemon) *Server { return &Server{daemon: daemon} }

// Open returns the page's URL, with a new pair code. Port 0 stands for any.
func (s *Server) Open(port uint16) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ports) > 0 {
		port = cmp.Or(port, s.ports[0])
	}
	if !slices.Contains(s.ports, port) {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, port)))
		if err != nil {
			return "", fmt.Errorf("starting the dashboard: %w", err)
		}
		server := &http.Server{Handler: s.routes(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
		go func() { _ = server.Serve(listener) }()
		port = listener.Addr().(*net.TCPAddr).AddrPort().Port()
		s.ports = append(s.ports, port)
	}
	return fmt.Sprintf("http://%s/#pair=%s", netip.AddrPortFrom(address, port), s.keys.newCode()), nil
}
