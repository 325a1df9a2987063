package keeper

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A response that stalls ends the same way, with the time limit as the reason.
func TestGitIsToldWhyAResponseBrokeOff(t *testing.T) {
	host, r, _ := startHTTP(t)
	for _, within := range []string{"refs/heads/main", "PACK"} {
		host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			whole := httptest.NewRecorder()
			next.ServeHTTP(whole, req)
			w.Header().Set("Content-Type", whole.Header().Get("Content-Type"))
			before, _, found := strings.Cut(whole.Body.String(), within)
			if found {
				w.Header().Set("Content-Length", "99999")
			}
			_, _ = w.Write([]byte(before))
		})
		for _, version := range []string{"0", "2"} {
			out := r.gitFails(t.TempDir(), "-c", "protocol.version="+version, "clone", host.HTTP(app), ".")
			require.Contains(t, out, "deny-gate: reading upstream's response", "%s, version %s", within, version)
		}
	}
}
