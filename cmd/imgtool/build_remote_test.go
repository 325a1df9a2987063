//go:build linux

package main_test

import (
	"bytes"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/measure"
)

func (f *buildFixture) push(t *testing.T) {
	var mu sync.Mutex
	var sent []string
	registry := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: testenv.Registry(t, "")})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		mu.Lock()
		if request.Method == http.MethodPut {
			sent = append(sent, path.Base(path.Dir(request.URL.Path))+" "+request.URL.Query().Get("digest"))
		}
		mu.Unlock()
		registry.ServeHTTP(w, request)
	}))
	defer proxy.Close()
	repository := "docker://" + strings.TrimPrefix(proxy.URL, "http://") + "/team/"
	dir := tempDirWith(t, "my.yaml", "extends: sandbox\n")
	f.mustRun(t, dir, "build", "my.yaml", "--to", repository+"{name}:1")
	assert.NoDirExists(t, dir+"/out")

	writeText(t, dir+"/my.yaml", "extends: sandbox\npolicy: {git: {lanes: [refs/heads/agent/*]}}\n")
	for _, change := range []struct {
		what, bin string
		fromTop   int
	}{{"policy", f.bin, 1}, {"shim", f.withAnotherShim(t), 2}} {
		mu.Lock()
		sent = nil
		mu.Unlock()
		cmd := f.command(dir, "build", "my.yaml", "--to", repository+"my:1", "--progress", "rawjson")
		cmd.Path = change.bin + "/imgtool"
		ran, cached := mustSucceed(t, cmd).steps()
		assert.Empty(t, ran, change.what)
		assert.NotEmpty(t, cached, change.what)
		manifest, err := f.image(t, repository+"my:1").Manifest()
		require.NoError(t, err)
		layer := manifest.Layers[len(manifest.Layers)-change.fromTop]
		mu.Lock()
		assert.ElementsMatch(t, []string{"uploads " + layer.Digest.String(), "uploads " + manifest.Config.Digest.String(), "manifests "}, sent, change.what)
		mu.Unlock()
	}
}

// withAnotherShim returns a copy of f.bin whose gate has one more byte in its shim.
func (f *buildFixture) withAnotherShim(t *testing.T) string {
	bin, root := t.TempDir(), t.TempDir()
	require.NoError(t, exec.Command("cp", "-a", f.bin+"/.", bin).Run())
	path := bin + "/imgtool-gate-linux-" + runtime.GOARCH + ".tar.gz"
	require.NoError(t, exec.Command("sh", "-ec", `tar -xzf "$1" -C "$2"; echo >>"$2$3"`, "sh", path, root, gate.Shim).Run())
	var blob bytes.Buffer
	out, err := gzip.NewWriterLevel(&blob, gzip.BestSpeed)
	require.NoError(t, err)
	out.Comment, err = measure.Gate(os.DirFS(root))
	require.NoError(t, err)
	require.NoError(t, measure.WriteGate(out, os.DirFS(root)))
	require.NoError(t, out.Close())
	writeText(t, path, blob.String())
	return bin
}

// writeCertificate writes NAME.pem, a certificate for loopback that is its own CA, and NAME.key.
func writeCertificate(t *testing.T, name string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: path.Base(name)}, NotAfter: time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	writeText(t, name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	writeText(t, name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

// relayScript stands in for docker and kubectl: it records its arguments, and joins its streams to
// a socket as buildctl dial-stdio would in the container.
const relayScript = `#!/usr/bin/perl
use IO::Socket::UNIX;
open my $log, ">", "$0.args"; print $log "@ARGV"; close $log;
my $socket = IO::Socket::UNIX->new(Peer => $ENV{RELAY_TO}) or die "no such container\n";
my ($from, $to) = fork ? ($socket, \*STDOUT) : (\*STDIN, $socket);
$to->autoflush;
print $to $_ while sysread $from, $_, 65536;
shutdown $socket, 2;
`

func (f *buildFixture) remote(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"server", "client", "stranger"} {
		writeCertificate(t, dir+"/"+name)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := "tcp://" + listener.Addr().String()
	require.NoError(t, listener.Close())
	build := func(args ...string) outcome {
		return capture(f.command(dir, append([]string{"build", "--progress", "rawjson", "--buildkit", address}, args...)...))
	}
	f.assertRefused(t, build(), "reaching BuildKit at "+address, "connection refused", "check that it runs")
	socket := testbuildkit.Start(t, "--addr", address, "--tlscacert", dir+"/client.pem", "--tlscert", dir+"/server.pem", "--tlskey", dir+"/server.key")

	t.Run("runs no step that the shared cache has", func(t *testing.T) {
		result := build("--tlscacert", "server.pem", "--tlscert", "client.pem", "--tlskey", "client.key", "--cache-from", f.registry+"/cache")
		require.Zero(t, result.code, result.stderr)
		ran, cached := result.steps()
		assert.Empty(t, ran)
		assert.Contains(t, strings.Join(cached, "\n"), "install less procps tmux")
		assert.Equal(t, digestsIn(f.output), result.digests())
	})
	t.Run("needs both certificates", func(t *testing.T) {
		f.assertRefused(t, build(), "reaching BuildKit", "--tlscacert")
		f.assertRefused(t, build("--tlscacert", "server.pem", "--tlscert", "stranger.pem", "--tlskey", "stranger.key"), "reaching BuildKit")
		f.assertRefused(t, build("--tlscacert", "stranger.pem", "--tlscert", "client.pem", "--tlskey", "client.key"), "unknown authority")
	})
	for _, helper := range []struct{ program, address, args string }{
		{"docker", "docker-container://builder", "exec -i builder buildctl dial-stdio"},
		{"kubectl", "kube-pod://builder?namespace=ci", "--context= --namespace=ci exec --container= -i builder -- buildctl dial-stdio"},
	} {
		t.Run("through "+helper.program, func(t *testing.T) {
			require.NoError(t, os.WriteFile(dir+"/"+helper.program, []byte(relayScript), 0o755))
			through := func(socket string) outcome {
				return capture(withEnv(f.command(dir, "build", "seat"), "BUILDKIT_HOST="+helper.address, "PATH="+dir, "RELAY_TO="+socket))
			}
			result := through(strings.TrimPrefix(socket, "unix://"))
			assert.Equal(t, digestsIn(f.output)[1:], result.digests(), result.stderr)
			args, err := os.ReadFile(dir + "/" + helper.program + ".args")
			require.NoError(t, err)
			assert.Equal(t, helper.args, string(args))
			f.assertRefused(t, through(dir+"/nothing"), "reaching BuildKit at "+helper.address)
			require.NoError(t, os.Remove(dir+"/"+helper.program))
			f.assertRefused(t, through(""), helper.program+`": executable file not found`, "install that program")
		})
	}
}
