package keeper

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// withStallTimeout bounds each read of a request's body and each write of its response. A deadline
// for the whole would cut off a large push or clone.
func withStallTimeout(timeout time.Duration, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		read, write := &deadline{set: control.SetReadDeadline}, &deadline{set: control.SetWriteDeadline}
		// After the handler returns, the server still drains the body and ends the response.
		defer read.in(timeout)
		defer write.in(timeout)
		// The server inspects the body of its own request, so the wrapper goes on a copy.
		if r.Body != http.NoBody {
			r = r.WithContext(r.Context())
			r.Body = watchedBody{r.Body, read, timeout}
		}
		next(watchedWriter{w, control, read, write, timeout}, r)
	}
}

// deadline is set at most once: at a stall, or when the handler returns. Over HTTP/2 each change is
// costly, and one after the handler's return panics.
type deadline struct {
	set  func(time.Time) error
	once sync.Once
}

func (d *deadline) in(wait time.Duration) { d.once.Do(func() { _ = d.set(time.Now().Add(wait)) }) }

func (d *deadline) never() { d.once.Do(func() {}) }

// expireAfter makes the deadlines pass, unless the timer is stopped first.
func expireAfter(timeout time.Duration, deadlines ...*deadline) *time.Timer {
	return time.AfterFunc(timeout, func() {
		for _, d := range deadlines {
			d.in(0)
		}
	})
}

type watchedBody struct {
	io.ReadCloser
	read    *deadline
	timeout time.Duration
}

func (b watchedBody) Read(p []byte) (int, error) {
	defer expireAfter(b.timeout, b.read).Stop()
	return b.ReadCloser.Read(p)
}

// Close drains the body over HTTP/1.1.
func (b watchedBody) Close() error {
	defer expireAfter(b.timeout, b.read).Stop()
	return b.ReadCloser.Close()
}

// watchedWriter bounds reads too, since the server may drain the request's body before it writes.
type watchedWriter struct {
	http.ResponseWriter
	control     *http.ResponseController
	read, write *deadline
	timeout     time.Duration
}

func (w watchedWriter) Write(p []byte) (int, error) {
	defer expireAfter(w.timeout, w.read, w.write).Stop()
	return w.ResponseWriter.Write(p)
}

func (w watchedWriter) FlushError() error {
	defer expireAfter(w.timeout, w.read, w.write).Stop()
	return w.control.Flush()
}

// Hijack leaves the connection with no deadline, as it outlives the handler.
func (w watchedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.read.never()
	w.write.never()
	return w.control.Hijack()
}

func (w watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
