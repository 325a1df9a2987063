package remote

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests run on synctest's clock, so no sleep takes real time.
const almostTooLong = maxSilence - time.Second

// post sends a body through Go's own transport, over a pipe, to a server that does what serve does
// once it has the request's header.
func post(t *testing.T, body io.Reader, serve func(conn net.Conn)) (*http.Response, error) {
	t.Helper()
	near, far := net.Pipe()
	t.Cleanup(func() { _ = far.Close() })
	go func() {
		for header, b := "", make([]byte, 1); !strings.HasSuffix(header, "\r\n\r\n"); header += string(b) {
			if _, err := far.Read(b); err != nil {
				return
			}
		}
		serve(far)
	}()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://upstream.example/", body)
	require.NoError(t, err)
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil }}
	return watchedRoundTrip(transport, request, maxSilence)
}

const threeByteHeader = "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n"

func TestASilentUpstreamGetsFiveMinutes(t *testing.T) {
	for name, c := range map[string]struct{ request, response string }{
		"before its header":  {},
		"taking the request": {request: strings.Repeat("x", 1<<20)},
		"within its body":    {response: threeByteHeader + "a"},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			response, err := post(t, strings.NewReader(c.request), func(conn net.Conn) {
				if c.response != "" {
					_, _ = io.WriteString(conn, c.response)
				}
			})
			if err == nil {
				defer response.Body.Close()
				_, err = io.ReadAll(response.Body)
			}
			assert.EqualError(t, err, "upstream was silent for 300 seconds, which is the keeper's limit", name)
			assert.Equal(t, maxSilence, time.Since(start), name)
		})
	}
}

func TestASlowUpstreamIsNotCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		response, err := post(t, strings.NewReader(strings.Repeat("x", 4<<20)), func(conn net.Conn) {
			for range 4 {
				time.Sleep(almostTooLong)
				_, _ = io.CopyN(io.Discard, conn, 1<<20)
			}
			for _, part := range []string{threeByteHeader, "a", "b", "c"} {
				time.Sleep(almostTooLong)
				_, _ = io.WriteString(conn, part)
			}
		})
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Equal(t, "abc", string(body))
	})
}

func TestASlowClientDoesNotCountAgainstUpstream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := readerFunc(func([]byte) (int, error) {
			time.Sleep(2 * maxSilence)
			return 0, io.EOF
		})
		response, err := post(t, slow, func(conn net.Conn) {
			_, _ = io.CopyN(io.Discard, conn, int64(len("0\r\n\r\n")))
			_, _ = io.WriteString(conn, threeByteHeader)
			_, _ = io.WriteString(conn, "abc")
		})
		require.NoError(t, err)
		defer response.Body.Close()
		time.Sleep(2 * maxSilence)
		_, err = io.ReadAll(response.Body)
		assert.NoError(t, err)
	})
}
