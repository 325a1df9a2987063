//go:build cluster

// Package cluster tests --engine kubernetes on the cluster that ci/cluster/start makes. make test-cluster
// runs it.
package cluster

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
)

const (
	// host is the machine beside the cluster, on which the tests run.
	host  = "10.0.0.1"
	image = host + ":5000/agent:1"
)

var (
	folder      = os.Getenv("CLUSTER")
	certificate = filepath.Join(folder, "cert.pem")
	pushed      sync.Once
)

// fixture is a namespace of the test's own, made from the documented example, and a user who has only its role.
type fixture struct {
	testing.TB
	namespace, dir string
	env            []string
}

func newFixture(t testing.TB) *fixture {
	t.Helper()
	require.NotEmpty(t, folder, "run these tests with make test-cluster")
	f := &fixture{TB: t, namespace: "test-" + strings.ToLower(rand.Text()[:8]), dir: t.TempDir()}
	kubeconfig, err := os.ReadFile(os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	own := strings.NewReplacer("namespace: agents", "namespace: "+f.namespace, "current-context: admin", "current-context: user")
	f.env = []string{
		"KUBECONFIG=" + f.write("kubeconfig", own.Replace(string(kubeconfig))), "XDG_STATE_HOME=" + t.TempDir(),
		"XDG_CONFIG_HOME=" + f.dir, "XDG_CACHE_HOME=" + filepath.Join(folder, "imgtool"),
	}
	example, err := os.ReadFile(filepath.Join(testenv.Checkout(), "ci/examples/kubernetes.yaml"))
	require.NoError(t, err)
	names := strings.NewReplacer(": agents}", ": "+f.namespace+"}", ": agents\n", ": "+f.namespace+"\n", "USER", "user", "imgtool-prove", f.namespace)
	f.apply(names.Replace(string(example)))
	// Each run must close its own egress.
	f.kubectl("delete", "networkpolicy", "agents-reach-nothing-else")
	f.kubectl("wait", "--for=create", "serviceaccount/default")
	pushed.Do(func() {
		push(t, image, testimage.Gated(t))
		// This verifies the image once, and not in each test.
		f.passes("run", image, "--engine=kubernetes", "--dry-run")
	})
	t.Cleanup(func() { f.imgtool("daemon", "stop") })
	return f
}

func push(t testing.TB, name string, img v1.Image) {
	t.Helper()
	require.NoError(t, store.Save(t.Context(), name, []v1.Image{img}, store.Options{}))
}

// enforce starts kube-router on each node.
func enforce(t testing.TB) {
	require.NoError(t, os.WriteFile(filepath.Join(folder, "enforce"), nil, 0o600))
}

func (f *fixture) write(name, text string) string {
	name = filepath.Join(f.dir, name)
	require.NoError(f, os.WriteFile(name, []byte(text), 0o600))
	return name
}

func (f *fixture) admin(args ...string) *exec.Cmd {
	return exec.Command("kubectl", append([]string{"--namespace", f.namespace}, args...)...)
}

// kubectl runs as the cluster's administrator.
func (f *fixture) kubectl(args ...string) string {
	f.Helper()
	return f.succeeds(finish(f.admin(args...)))
}

func (f *fixture) apply(manifests string) {
	f.Helper()
	cmd := f.admin("apply", "-f", "-")
	cmd.Stdin = strings.NewReader(manifests)
	f.succeeds(finish(cmd))
}

type result struct {
	code           int
	stdout, stderr string
}

func finish(cmd *exec.Cmd) result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		return result{-1, "", err.Error()}
	}
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (f *fixture) succeeds(r result) string {
	f.Helper()
	require.Zero(f, r.code, "%s%s", r.stdout, r.stderr)
	return r.stdout
}

func (f *fixture) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(testenv.Checkout(), "bin/imgtool"), args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = f.dir, append(os.Environ(), f.env...), time.Second
	return cmd
}

func (f *fixture) imgtool(args ...string) result { return finish(f.command(args...)) }

func (f *fixture) passes(args ...string) string {
	f.Helper()
	return f.succeeds(f.imgtool(args...))
}

// runs returns the arguments that run a script on the cluster.
func runs(script string, flags ...string) []string {
	return append(append([]string{"run", image, "--engine=kubernetes"}, flags...), "--", "bash", "-c", script)
}

// refuses requires exit code 2 and one message.
func (f *fixture) refuses(r result, causes ...string) {
	f.Helper()
	assert.Equal(f, 2, r.code, r.stderr)
	assert.Equal(f, 1, strings.Count(r.stderr, "\n"), r.stderr)
	for _, cause := range causes {
		assert.Contains(f, r.stderr, cause)
	}
}

// start returns once the script has printed its first line.
func (f *fixture) start(args ...string) (cmd *exec.Cmd, wait func() result) {
	f.Helper()
	cmd = f.command(args...)
	var stderr bytes.Buffer
	out, err := cmd.StdoutPipe()
	require.NoError(f, err)
	cmd.Stderr, cmd.SysProcAttr = &stderr, &syscall.SysProcAttr{Setpgid: true}
	require.NoError(f, cmd.Start())
	wait = sync.OnceValue(func() result {
		_ = cmd.Wait() // the exit code tells
		return result{code: cmd.ProcessState.ExitCode(), stderr: stderr.String()}
	})
	f.Cleanup(func() { _ = cmd.Process.Kill() })
	if _, err = out.Read(make([]byte, 100)); err != nil {
		f.Fatalf("the command has not started: %s", wait().stderr)
	}
	return cmd, wait
}

func (f *fixture) objects() string {
	return f.kubectl("get", "jobs,pods,services,endpointslices,secrets,configmaps,networkpolicies", "-l", "dev.deny-gate.run", "-o", "name")
}

func (f *fixture) leavesNothing() {
	f.Helper()
	for deadline := time.Now().Add(2 * time.Minute); f.objects() != "" && time.Now().Before(deadline); {
		time.Sleep(time.Second)
	}
	assert.Empty(f, f.objects())
}

// serve serves HTTPS beside the cluster, and returns the URL.
func serve(t testing.TB, handler http.Handler) string {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(certificate, filepath.Join(folder, "key.pem"))
	require.NoError(t, err)
	listener, err := net.Listen("tcp", host+":0")
	require.NoError(t, err)
	server := &http.Server{Handler: handler, TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
	return fmt.Sprint("https://", listener.Addr())
}

// expose returns the URL at which pods reach what is served on loopback.
func expose(t testing.TB, loopback string) string {
	t.Helper()
	u, err := url.Parse(loopback)
	require.NoError(t, err)
	path := u.Path
	u.Path = ""
	return serve(t, httputil.NewSingleHostReverseProxy(u)) + path
}
