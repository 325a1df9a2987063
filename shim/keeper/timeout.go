package keeper

import (
	"io"
	"net/http"
	"time"
)

// withStallTimeout gives each read of a request's body and each write of its response a deadline. A
// deadline for the whole would cut off a large push or clone.
func withStallTimeout(timeout time.Duration, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		writer := deadlineWriter{w, control, timeout}
		// After the handler returns, the server still writes the end of the response and drains the
		// body.
		defer writer.extend()
		if r.Body != http.NoBody {
			body := &deadlineBody{ReadCloser: r.Body, control: control, timeout: timeout}
			body.extend()
			// The server inspects the body of its own request, so the wrapper goes on a copy.
			r = r.WithContext(r.Context())
			r.Body = body
		}
		next(writer, r)
	}
}

// deadlineBody is a request body that renews the read deadline before each read.
type deadlineBody struct {
	io.ReadCloser
	control *http.ResponseController
	timeout time.Duration
	// ended stops the renewals. After the body the server watches the connection, and a deadline
	// would cancel the request.
	ended bool
}

func (b *deadlineBody) extend() { _ = b.control.SetReadDeadline(time.Now().Add(b.timeout)) }

func (b *deadlineBody) Read(p []byte) (int, error) {
	if !b.ended {
		b.extend()
	}
	n, err := b.ReadCloser.Read(p)
	b.ended = b.ended || err != nil
	return n, err
}

// deadlineWriter is a response writer that gives each write a deadline.
type deadlineWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
}

func (w deadlineWriter) extend() { _ = w.control.SetWriteDeadline(time.Now().Add(w.timeout)) }

// lift ends the deadline. HTTP/2 would otherwise reset a stream whose server is only silent.
func (w deadlineWriter) lift() { _ = w.control.SetWriteDeadline(time.Time{}) }

func (w deadlineWriter) Write(p []byte) (int, error) {
	w.extend()
	defer w.lift()
	return w.ResponseWriter.Write(p)
}

func (w deadlineWriter) FlushError() error {
	w.extend()
	defer w.lift()
	return w.control.Flush()
}

func (w deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
