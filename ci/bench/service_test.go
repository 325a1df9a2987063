package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/upstream"
)

func BenchmarkKeeperService(b *testing.B) {
	testenv.Need(b, "curl")
	host, dir := upstream.Start(b), b.TempDir()
	host.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if r.URL.RawQuery == "slow" {
			time.Sleep(time.Millisecond)
		}
		_, _ = w.Write(make([]byte, 4<<10))
	})
	address := host.HTTPS("v1")
	_, through := keeperProcess(b, fmt.Sprintf("services: [{url: %q, ca_file: %q, credential: {file: %q}}]",
		address, host.CAFile, host.PasswordFile))
	// The direct client also reads a whole bundle of authorities, as it would outside a test.
	system, err := os.ReadFile("/etc/ssl/certs/ca-certificates.crt")
	require.NoError(b, err)
	own, err := os.ReadFile(host.CAFile)
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(filepath.Join(dir, "bundle.pem"), append(system, own...), 0o600))
	direct := append(upstream.Env(), "CURL_CA_BUNDLE=bundle.pem")

	for name, addresses := range map[string][]string{
		"request":                      {address},
		"500-requests-on-a-connection": slices.Repeat([]string{address + "?slow"}, 500),
	} {
		get := func(env []string) func() {
			return func() { keeperClient(b, env, dir, "curl", append(strings.Fields("-fsS -d prompt"), addresses...)...) }
		}
		compare(b, name, 1.5, get(through), get(direct))
	}
}
