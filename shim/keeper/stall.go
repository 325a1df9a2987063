package keeper

import (
	"io"
	"net/http"
	"time"
)

// impatient gives each read of a request's body and each write of its response a deadline. A
// deadline for the whole would cut off a large push or clone.
func impatient(limit time.Duration, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		writer := timedWriter{w, control, limit}
		// The server itself writes the end of the response, and reads what is left of the body.
		defer writer.extend()
		if r.Body != http.NoBody {
			body := &timedBody{ReadCloser: r.Body, control: control, limit: limit}
			body.extend()
			// The server looks at the body of the request that it made, so that one stays as it is.
			r = r.WithContext(r.Context())
			r.Body = body
		}
		next(writer, r)
	}
}

type timedBody struct {
	io.ReadCloser
	control *http.ResponseController
	limit   time.Duration
	// After the body the server watches the connection, and a deadline would cancel the request.
	ended bool
}

func (b *timedBody) extend() { _ = b.control.SetReadDeadline(time.Now().Add(b.limit)) }

func (b *timedBody) Read(p []byte) (int, error) {
	if !b.ended {
		b.extend()
	}
	n, err := b.ReadCloser.Read(p)
	b.ended = b.ended || err != nil
	return n, err
}

type timedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	limit   time.Duration
}

func (w timedWriter) extend() { _ = w.control.SetWriteDeadline(time.Now().Add(w.limit)) }

func (w timedWriter) Write(p []byte) (int, error) {
	w.extend()
	return w.ResponseWriter.Write(p)
}

func (w timedWriter) FlushError() error {
	w.extend()
	return w.control.Flush()
}

func (w timedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
