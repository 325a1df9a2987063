package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// maxSilence is how long upstream may neither send nor take a byte. While git's servers work or run
// a hook, they send a keep-alive every five seconds.
const maxSilence = 5 * time.Minute

// silenceError says that upstream has been silent for this long.
type silenceError time.Duration

func (e silenceError) Error() string {
	return fmt.Sprintf("upstream was silent for %.0f seconds, which is the keeper's limit", time.Duration(e).Seconds())
}

// orSilence returns err, or the silence that has ended ctx and so caused it.
func orSilence(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); err != nil && errors.As(cause, new(silenceError)) {
		return cause
	}
	return err
}

// watchdog ends its context once one exchange has waited too long for upstream. Any progress starts
// the time anew, and waiting for the keeper's own client doesn't count.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	limit  time.Duration

	mu    sync.Mutex
	timer *time.Timer
	// waits counts the calls that wait for upstream, less those that wait for the client.
	waits int
}

func newWatchdog(ctx context.Context, limit time.Duration) *watchdog {
	w := &watchdog{limit: limit}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(limit, func() { w.cancel(silenceError(limit)) })
	w.timer.Stop()
	return w
}

func (w *watchdog) add(waits int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waits += waits
	if w.waits > 0 {
		w.timer.Reset(w.limit)
	} else {
		w.timer.Stop()
	}
}

// response returns a reader of what upstream sends.
func (w *watchdog) response(from io.Reader) io.Reader {
	return readerFunc(func(p []byte) (n int, err error) {
		w.add(1)
		defer w.add(-1)
		n, err = from.Read(p)
		return n, orSilence(w.ctx, err)
	})
}

// request returns a reader of what goes to upstream. Each read shows that upstream has taken the
// bytes before.
func (w *watchdog) request(from io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		w.add(-1)
		defer w.add(1)
		return from.Read(p)
	})
}

// watchedRoundTrip sends a request under a watchdog, which lasts until the response is closed.
func watchedRoundTrip(transport http.RoundTripper, request *http.Request, limit time.Duration) (*http.Response, error) {
	w := newWatchdog(request.Context(), limit)
	request = request.WithContext(w.ctx)
	if body := request.Body; body != nil && body != http.NoBody {
		request.Body = readCloser{w.request(body), body.Close}
	}
	w.add(1)
	defer w.add(-1)
	response, err := transport.RoundTrip(request)
	if err != nil {
		defer w.cancel(nil)
		return nil, orSilence(w.ctx, err)
	}
	body := response.Body
	response.Body = readCloser{w.response(body), func() error {
		defer w.cancel(nil)
		return body.Close()
	}}
	return response, nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }
