package store

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

const (
	timeoutVariable = "IMGTOOL_REGISTRY_TIMEOUT"
	defaultTimeout  = time.Minute
	// uploadFactor lengthens the wait for the answer to an upload, which a registry may hash or copy first.
	uploadFactor = 5
)

// watchdog is a transport that ends a request once the registry has been silent for the timeout. A
// transfer may take any time while it moves. Time spent on this side doesn't count: between reads of
// the response, or within a read of what is being uploaded.
type watchdog struct {
	next    http.RoundTripper
	timeout time.Duration
}

func newWatchdog(next http.RoundTripper) (watchdog, error) {
	text := os.Getenv(timeoutVariable)
	if text == "" {
		return watchdog{next, defaultTimeout}, nil
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout <= 0 {
		return watchdog{}, fmt.Errorf("%s is %q; write a time such as 90s or 10m", timeoutVariable, text)
	}
	return watchdog{next, timeout}, nil
}

func (w watchdog) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	// A registryError is not one that go-containerregistry retries, which would multiply the wait.
	silent := registryError(fmt.Sprintf("%s went silent, and the transfer timed out; try again, or set %s to more than %s",
		request.URL.Host, timeoutVariable, w.timeout))
	explain := func(err error) error {
		if err != nil && err != io.EOF && context.Cause(ctx) == silent { //nolint:errorlint // these very values
			return silent
		}
		return err
	}
	forAnswer := w.timeout
	if request.Method != http.MethodPost && strings.Contains(request.URL.Path, "/blobs/uploads/") {
		forAnswer *= uploadFactor
	}

	// The upload's reads may go on after an early answer, so the two directions share no timer.
	sending, answered := context.WithCancel(ctx)
	defer answered()
	uploadTimer := time.AfterFunc(forAnswer, func() {
		if sending.Err() == nil {
			cancel(silent)
		}
	})
	defer uploadTimer.Stop()
	watchUpload := func(body io.ReadCloser) io.ReadCloser {
		if body == nil || body == http.NoBody {
			return body
		}
		return bodyFuncs{close: body.Close, read: func(p []byte) (int, error) {
			uploadTimer.Stop()
			n, err := body.Read(p)
			if err == nil {
				uploadTimer.Reset(w.timeout)
			} else {
				uploadTimer.Reset(forAnswer)
			}
			return n, err
		}}
	}
	watched := request.WithContext(ctx)
	watched.Body = watchUpload(request.Body)
	if request.GetBody != nil {
		watched.GetBody = func() (io.ReadCloser, error) {
			body, err := request.GetBody()
			return watchUpload(body), err
		}
	}
	response, err := w.next.RoundTrip(watched)
	if err != nil {
		defer cancel(nil)
		return nil, explain(err)
	}

	body := response.Body
	response.Body = bodyFuncs{
		read: func(p []byte) (int, error) {
			defer time.AfterFunc(w.timeout, func() { cancel(silent) }).Stop()
			n, err := body.Read(p)
			return n, explain(err)
		},
		close: func() error {
			defer cancel(nil)
			return body.Close()
		},
	}
	return response, nil
}

type bodyFuncs struct {
	read  func([]byte) (int, error)
	close func() error
}

func (b bodyFuncs) Read(p []byte) (int, error) { return b.read(p) }
func (b bodyFuncs) Close() error               { return b.close() }
