//go:build linux

// Package agents tests the real Claude Code and Codex, in their built-in images, against a scripted
// model under their makers' host names.
package agents

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"flag"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testmodel"
	"github.com/imgtool/imgtool/shim/audit"
)

const (
	// homeVariable names the folder with imgtool, its cache and what the tests have built. It is set
	// only inside the namespace.
	homeVariable = "IMGTOOL_TEST_AGENTS"
	key          = "a-made-up-key-for-the-model"
)

var hosts = []string{"api.anthropic.com", "api.openai.com", "gateway.example.com"}

// fixture is an installed imgtool whose cache holds no built-in image at first.
type fixture struct {
	home  string
	model *testmodel.Model
}

// newFixture shares the build steps of this machine's cache, so after make images the base and seat
// cost nothing.
func newFixture(t *testing.T) *fixture {
	testenv.NeedRoot(t)
	testenv.Need(t, "mmdebstrap", "runc", "unshare", "ip", "git")
	f := &fixture{home: t.TempDir()}
	imgtool := testenv.Imgtool(t)
	gates, err := filepath.Glob(imgtool + "-gate-*")
	require.NoError(t, err)
	require.NoError(t, exec.Command("cp", append(gates, imgtool, testbuildkit.Program(t), f.home)...).Run())
	machines, err := os.UserCacheDir()
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(f.cache(), 0o700))
	for _, name := range []string{"build", "buildkit"} {
		shared := filepath.Join(machines, "imgtool", name)
		require.NoError(t, os.MkdirAll(shared, 0o700))
		require.NoError(t, os.Symlink(shared, f.cache(name)))
	}
	return f
}

func (f *fixture) cache(elements ...string) string {
	return filepath.Join(f.home, "cache", "imgtool", filepath.Join(elements...))
}

// command returns an imgtool command that has made-up keys in place of any real ones.
func (f *fixture) command(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, filepath.Join(f.home, "imgtool"), args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+f.home+"/cache", "XDG_STATE_HOME="+f.home+"/state",
		"XDG_CONFIG_HOME="+f.home+"/config", "BUILDKIT_HOST=",
		"ANTHROPIC_API_KEY="+key, "CODEX_API_KEY=", "OPENAI_API_KEY="+key)
	return cmd
}

// finish runs a command, requires its exit code, and returns all that it printed.
func finish(t *testing.T, cmd *exec.Cmd, code int) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	require.Equal(t, code, cmd.ProcessState.ExitCode(), "%v: %v\n%s", cmd.Args, err, out)
	return string(out)
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
	return name
}

// rerunWithNoRouteOut runs the test again in a network namespace that has only loopback, which is
// where the makers' host names lead in it.
func (f *fixture) rerunWithNoRouteOut(t *testing.T) {
	names := write(t, filepath.Join(f.home, "hosts"), "127.0.0.1 localhost "+strings.Join(hosts, " ")+"\n")
	pattern := "^" + t.Name() + "$"
	if _, subtests, found := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); found {
		pattern += "/" + subtests
	}
	const script = `ip link set lo up && mount --bind "$0" /etc/hosts && exec "$@"`
	cmd := exec.CommandContext(t.Context(), "unshare", "--net", "--mount", "sh", "-c", script, names,
		os.Args[0], "-test.v", "-test.run", pattern, "-test.timeout", "20m")
	cmd.Env = append(os.Environ(), homeVariable+"="+f.home, "https_proxy=", "HTTPS_PROXY=", "all_proxy=", "ALL_PROXY=")
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	require.NoError(t, cmd.Run())
}

// startModel serves the model on port 443, and has the keeper trust its certificate.
func (f *fixture) startModel(t *testing.T) {
	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	for _, i := range interfaces {
		require.True(t, i.Flags&net.FlagLoopback != 0 || i.Flags&net.FlagUp == 0, "%s may lead out", i.Name)
	}
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: hosts, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	require.NoError(t, err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	t.Setenv("SSL_CERT_FILE", write(t, filepath.Join(t.TempDir(), "model.pem"), string(certificate)))

	f.model = &testmodel.Model{}
	server := httptest.NewUnstartedServer(f.model)
	require.NoError(t, server.Listener.Close())
	server.Listener, err = net.Listen("tcp", "127.0.0.1:443")
	require.NoError(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
	server.StartTLS()
	t.Cleanup(server.Close)
}

// unsuccessful lists an audit log's refusals and failures, each as its kind and target.
func unsuccessful(t *testing.T, log string) (found []string) {
	t.Helper()
	text, err := os.ReadFile(log)
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		var record audit.Record
		require.NoError(t, json.Unmarshal([]byte(line), &record))
		if record.Outcome != "" && record.Outcome != audit.Allowed && record.Outcome != audit.Accepted {
			found = append(found, strings.TrimSpace(string(record.Kind)+" "+record.Target))
		}
	}
	return found
}
