package keeper

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const shortStall = 200 * time.Millisecond

// startWithStallTimeout serves a handler over TLS, and returns a function that posts to it.
func startWithStallTimeout(t *testing.T, http2 bool, handler http.HandlerFunc) func(io.Reader) *http.Response {
	t.Helper()
	server := httptest.NewUnstartedServer(withStallTimeout(shortStall, handler))
	server.EnableHTTP2 = http2
	server.StartTLS()
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	server.Client().Timeout = hangTimeout
	return func(body io.Reader) *http.Response {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, body)
		require.NoError(t, err)
		response, err := server.Client().Do(request)
		require.NoError(t, err)
		return response
	}
}

func TestAStalledReadOrWriteFails(t *testing.T) {
	t.Parallel()
	for _, http2 := range []bool{false, true} {
		failed := make(chan struct{}, 2)
		post := startWithStallTimeout(t, http2, func(w http.ResponseWriter, r *http.Request) {
			_, err := io.Copy(io.Discard, r.Body)
			for err == nil {
				_, err = w.Write(make([]byte, 1<<20))
			}
			failed <- struct{}{}
		})
		silent, writer := io.Pipe()
		defer writer.Close()
		for _, body := range []io.Reader{silent, nil} {
			response := post(body)
			select {
			case <-failed:
			case <-time.After(hangTimeout / 2):
				assert.Fail(t, "the handler still waits", "HTTP/2: %v, reading: %v", http2, body != nil)
			}
			_ = response.Body.Close()
		}
	}
}

// Over HTTP/1.1, Close waits for the rest of the body.
func TestClosingAStalledBodyEnds(t *testing.T) {
	t.Parallel()
	post := startWithStallTimeout(t, false, func(_ http.ResponseWriter, r *http.Request) { _ = r.Body.Close() })
	silent, writer := io.Pipe()
	defer time.AfterFunc(hangTimeout/2, func() { _ = writer.CloseWithError(io.ErrNoProgress) }).Stop()
	defer writer.Close()
	require.NoError(t, post(silent).Body.Close())
}

// A transport goes on reading a request's body when the service has answered early.
func TestABodyCanBeReadAfterItsHandlerHasReturned(t *testing.T) {
	t.Parallel()
	bodies := make(chan io.Reader, 1)
	post := startWithStallTimeout(t, true, func(_ http.ResponseWriter, r *http.Request) { bodies <- r.Body })
	require.NoError(t, post(strings.NewReader("prompt")).Body.Close())
	time.Sleep(shortStall)
	assert.NotPanics(t, func() { _, _ = io.Copy(io.Discard, <-bodies) })
}

// The keeper serves HTTP/2 on such a connection for as long as the client keeps it.
func TestAHijackedConnectionKeepsNoDeadline(t *testing.T) {
	t.Parallel()
	post := startWithStallTimeout(t, false, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			go answerLate(conn)
		}
	})
	response := post(nil)
	defer response.Body.Close()
	assert.Equal(t, http.StatusNoContent, response.StatusCode)
}

func answerLate(conn net.Conn) {
	defer conn.Close()
	time.Sleep(3 * shortStall)
	_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
}
