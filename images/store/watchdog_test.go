package store

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARegistryThatGoesSilentEndsInAnError(t *testing.T) {
	image := must(random.Image(16<<20, 1)) // more than the sockets' buffers take
	layer := must(image.Manifest()).Layers[0].Digest.Hex
	var silentAt atomic.Value
	ended := make(chan struct{})
	host := memoryRegistry(t, false, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		method, rest, _ := strings.Cut(silentAt.Load().(string), " ")
		path, midway := strings.CutSuffix(rest, " midway")
		if r.Method != method || !strings.Contains(r.URL.Path, path) {
			next.ServeHTTP(w, r)
			return
		}
		if midway {
			whole := httptest.NewRecorder()
			next.ServeHTTP(whole, r)
			_, _ = w.Write(whole.Body.Bytes()[:100])
			w.(http.Flusher).Flush()
		}
		<-ended
	})
	defer close(ended)
	silentAt.Store("")
	saveTo(t, host+"/app", image)

	t.Setenv(timeoutVariable, "200ms")
	for _, point := range []string{
		"GET /v2/", "GET /manifests/", "GET /manifests/ midway", "GET " + layer, "GET " + layer + " midway",
		"HEAD /blobs/", "POST /uploads/", "PATCH /uploads/", "PUT /manifests/",
	} {
		silentAt.Store(point)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		var err error
		if strings.HasPrefix(point, "GET") {
			var source *Source
			if source, err = Open(ctx, host+"/app", Options{}); err == nil {
				err = Save(ctx, t.TempDir(), source.Images, Options{})
			}
		} else {
			err = Save(ctx, host+"/other", []v1.Image{must(random.Image(16<<20, 1))}, Options{})
		}
		cancel()
		assert.ErrorContains(t, err, host+" went silent", point)
		assert.NotErrorIs(t, err, ErrCorrupt, point)
	}
	t.Setenv(timeoutVariable, "60")
	assert.ErrorContains(t, openError(t, host+"/app"), "write a time such as")
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// paced gives a byte after each pause, unless the context has ended.
func paced(ctx context.Context, pause time.Duration, text io.Reader) io.ReadCloser {
	return bodyFuncs{close: func() error { return nil }, read: func(p []byte) (int, error) {
		time.Sleep(pause)
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		return text.Read(p[:1])
	}}
}

func TestOnlyTheRegistrysSilenceCounts(t *testing.T) {
	const slow, silent = defaultTimeout - time.Second, defaultTimeout + time.Second
	for name, c := range map[string]struct {
		source, upload, answer, download, reader time.Duration
		fails                                    bool
	}{
		"a slow registry":    {upload: slow, answer: uploadFactor * slow, download: slow},
		"a slow client":      {source: time.Hour, reader: time.Hour},
		"a stalled upload":   {upload: silent, fails: true},
		"no answer":          {answer: uploadFactor * silent, fails: true},
		"a stalled download": {download: silent, fails: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			echo := roundTripFunc(func(r *http.Request) (*http.Response, error) {
				got, err := io.ReadAll(paced(r.Context(), c.upload, r.Body))
				if err == nil {
					_, err = paced(r.Context(), c.answer, strings.NewReader("x")).Read([]byte{0})
				}
				return &http.Response{Body: paced(r.Context(), c.download, strings.NewReader(string(got)))}, err
			})
			const text = "twenty bytes of blob"
			request := must(http.NewRequest(http.MethodPatch, "http://example.com/v2/a/blobs/uploads/1", paced(t.Context(), c.source, strings.NewReader(text))))
			response, err := watchdog{echo, defaultTimeout}.RoundTrip(request)
			var got []byte
			if err == nil {
				defer response.Body.Close()
				got, err = io.ReadAll(paced(t.Context(), c.reader, response.Body))
			}
			if c.fails {
				require.ErrorContains(t, err, "went silent", name)
			} else {
				require.NoError(t, err, name)
				require.Equal(t, text, string(got), name)
			}
		})
	}
}
