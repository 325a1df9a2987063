package bench

import (
	"bufio"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/keeper/link"
)

// keeperProcess starts the keeper as a program with an audit log, and a relay to it. It returns the
// process ID and an agent's environment.
func keeperProcess(b *testing.B, policy string) (int, []string) {
	b.Helper()
	dir := b.TempDir()
	out, err := exec.CommandContext(b.Context(), "go", "build", "-C", testenv.Checkout(), "-o", dir, "./cmd/deny-gate-keeper").CombinedOutput()
	require.NoError(b, err, "%s", out)
	require.NoError(b, os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte(policy), 0o600))
	keeper := link.Keeper{Address: filepath.Join(dir, "s"), Token: rand.Text()}
	cmd := exec.CommandContext(b.Context(), "./deny-gate-keeper", "--policy=policy.yaml", "--listen="+keeper.Address, "--audit=audit.jsonl", "--state=.")
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(upstream.Env(), link.EnvToken+"="+keeper.Token), os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	ready, err := cmd.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() })
	_, err = bufio.NewReader(ready).ReadString('\n')
	require.NoError(b, err)

	session, err := keeper.Hello(b.Context())
	require.NoError(b, err)
	relay, err := session.Relay(b.Context())
	require.NoError(b, err)
	b.Cleanup(func() { _ = relay.Close() })
	return cmd.Process.Pid, relay.Environ(append(upstream.Env(), "PATH="+upstream.AgentPath(b)))
}

func keeperClient(b *testing.B, env []string, dir, program string, args ...string) {
	b.Helper()
	cmd := exec.CommandContext(b.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, env
	out, err := cmd.CombinedOutput()
	require.NoError(b, err, "%s", out)
}

// keeperHistory adds commits to a branch, each of which changes some files of random text.
func keeperHistory(b *testing.B, dir, branch string, commits, files, size int) {
	b.Helper()
	reader, writer := io.Pipe()
	go func() {
		script, from := bufio.NewWriter(writer), "from refs/heads/main^0\n"
		for commit := range commits {
			fmt.Fprintf(script, "commit %s\ncommitter T <t@example.com> %d +0000\ndata 0\n%s", branch, commit, from)
			for file := range files {
				fmt.Fprintf(script, "M 644 inline %d/%d\ndata %d\n", commit%50, file, size)
				_, _ = io.CopyN(script, rand.Reader, int64(size))
			}
			from = ""
		}
		writer.CloseWithError(script.Flush())
	}()
	cmd := upstream.Command(b, dir, "-c", "pack.compression=0", "fast-import", "--quiet", "--depth=0")
	cmd.Stdin = reader
	out, err := cmd.CombinedOutput()
	require.NoError(b, err, "%s", out)
}

func BenchmarkKeeperGit(b *testing.B) {
	for _, scheme := range []string{"http", "https", "ssh"} {
		b.Run(scheme, func(b *testing.B) {
			host := upstream.Start(b)
			host.Create(b, "app")
			keeperHistory(b, host.Dir("app"), "refs/heads/main", 500, 10, 2<<10)
			address, access := host.HTTP("app"), "credential: {file: '"+host.PasswordFile+"'}"
			switch scheme {
			case "https":
				address, access = host.HTTPS("app"), access+", ca_file: '"+host.CAFile+"'"
			case "ssh":
				address, access = host.SSH(b, "app"), "credential: {ssh_key: '"+host.KeyFile+"'}, known_hosts: '"+host.KnownHosts+"'"
			}
			_, through := keeperProcess(b, "repositories: [{url: '"+address+"', "+access+"}]")
			// The direct client sends its password unasked, which is the fastest that git can do.
			request := http.Request{Header: http.Header{}}
			request.SetBasicAuth(upstream.User, upstream.Password)
			direct := append(upstream.Env(), "GIT_SSL_CAINFO="+host.CAFile,
				"GIT_SSH_COMMAND=ssh -F none -i "+host.KeyFile+" -o UserKnownHostsFile="+host.KnownHosts,
				"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.extraHeader", "GIT_CONFIG_VALUE_0=Authorization: "+request.Header.Get("Authorization"))

			clone := func(env []string) func() {
				return func() { keeperClient(b, env, b.TempDir(), "git", "clone", "-q", address, ".") }
			}
			compare(b, "clone", 2, clone(through), clone(direct))

			// Each turn pushes the next of some commits that are made beforehand.
			push := func(env []string, ref string) func() {
				dir, left := b.TempDir(), 500
				upstream.Git(b, dir, "clone", "-q", "--bare", host.Dir("app"), ".")
				keeperHistory(b, dir, "refs/heads/work", left, 2, 2<<10)
				return func() {
					left--
					keeperClient(b, env, dir, "git", "push", "-q", address, "work~"+strconv.Itoa(left)+":"+ref)
				}
			}
			compare(b, "second-push", 2, push(through, "refs/heads/wip/ours"), push(direct, "refs/heads/wip/theirs"))
		})
	}
}

func BenchmarkKeeperDownload(b *testing.B) {
	testenv.Need(b, "curl")
	block := make([]byte, 1<<20)
	const blocks = 256
	serve := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(blocks*len(block)))
		for range blocks {
			_, _ = w.Write(block)
		}
	})
	plain, secure, dir := httptest.NewServer(serve), httptest.NewTLSServer(serve), b.TempDir()
	defer plain.Close()
	defer secure.Close()
	require.NoError(b, os.WriteFile(filepath.Join(dir, "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	_, through := keeperProcess(b, fmt.Sprintf("egress: {allow: ['%s', '%s']}", plain.Listener.Addr(), secure.Listener.Addr()))
	// The kernel splices a tunnel's bytes, while plain HTTP is copied through the keeper.
	for _, c := range []struct {
		name, address string
		target        float64
	}{{"download-http", plain.URL, 2}, {"download-https", secure.URL, 1.5}} {
		download := func(env []string) func() {
			return func() {
				keeperClient(b, env, dir, "curl", "-fsS", "--cacert", "ca.pem", "-o", "file", c.address)
				require.NoError(b, os.Remove(filepath.Join(dir, "file")))
			}
		}
		compare(b, c.name, c.target, download(through), download(upstream.Env()))
	}
}

func BenchmarkKeeperMemory(b *testing.B) {
	host, dir := upstream.Start(b), b.TempDir()
	host.Create(b, "app")
	upstream.Git(b, host.Dir("app"), "config", "receive.unpackLimit", "1")
	upstream.Git(b, dir, "clone", "-q", "--bare", host.Dir("app"), ".")
	keeperHistory(b, dir, "refs/heads/wip/large", 4, 8, 32<<20)
	pid, through := keeperProcess(b, "repositories: [{url: '"+host.HTTP("app")+"', credential: {file: '"+host.PasswordFile+"'}}]")
	keeperClient(b, through, dir, "git", "-c", "pack.window=0", "push", "-q", host.HTTP("app"), "wip/large")
	require.Equal(b, upstream.Git(b, dir, "rev-parse", "wip/large"), host.Ref(b, "app", "refs/heads/wip/large"))

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(b, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kilobytes float64
	_, err = fmt.Sscan(peak, &kilobytes)
	require.NoError(b, err)
	hold(b, "keeper-memory-for-1GB-push", "MB", 64, kilobytes*1024/1e6)
}
