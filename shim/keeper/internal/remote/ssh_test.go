package remote

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/policyfile"
)

func open(t *testing.T, repository policyfile.Repository) *Remote {
	t.Helper()
	network := &outbound.Network{Proxy: func(*url.URL) (*url.URL, error) { return nil, nil }}
	r, err := New(repository, network, new(secrets.Set))
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

// startSSHD returns a repository behind an sshd with these lines of configuration.
func startSSHD(t *testing.T, config ...string) policyfile.Repository {
	t.Helper()
	host := upstream.Start(t)
	host.Create(t, "app")
	return policyfile.Repository{
		URL: host.SSH(t, "app", config...), KnownHosts: host.KnownHosts,
		Credential: policyfile.Credential{SSHKey: host.KeyFile},
	}
}

// startForge returns a repository whose sshd runs a script in place of any command.
func startForge(t *testing.T, script string) *Remote {
	t.Helper()
	file := filepath.Join(t.TempDir(), "forge")
	require.NoError(t, os.WriteFile(file, []byte(script), 0o600))
	return open(t, startSSHD(t, "ForceCommand sh "+file))
}

func readAll(response io.ReadCloser, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer response.Close()
	text, err := io.ReadAll(response)
	return string(text), err
}

// bounded keeps a failing test from hanging.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func advertise(t *testing.T, r *Remote) (string, error) {
	return readAll(r.Advertise(bounded(t), UploadPack, Version2))
}

func TestHoweverAForgeRefusesItsReasonShowsAndThePlainCommandIsTried(t *testing.T) {
	for name, refuse := range map[string]string{
		"as Gitea":           "echo; echo no entry >&2; exit 1",
		"on standard output": "echo no entry",
		"in a packet":        "printf '0010ERR no entry'",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startForge(t, `case $SSH_ORIGINAL_COMMAND in git-upload-pack*) eval "$SSH_ORIGINAL_COMMAND";; *) `+refuse+";; esac")
			refs, err := advertise(t, r)
			require.NoError(t, err)
			assert.Contains(t, refs, "refs/heads/main")
			_, err = r.Advertise(t.Context(), ReceivePack, "")
			assert.EqualError(t, err, r.URL+" answers: no entry")
		})
	}
}

func TestALaterFailureOverSSHShowsItsReason(t *testing.T) {
	t.Parallel()
	r := startForge(t, `case $SSH_ORIGINAL_COMMAND in
		git-upload-pack*) printf '0009start';;
		git-receive-pack*) printf 0000; cat >/dev/null;;
		*) echo '{"header": {"Authorization": "s3cret"';;
		esac; echo disk full >&2; exit 1`)
	for _, service := range []string{UploadPack, ReceivePack} {
		_, err := readAll(r.Call(t.Context(), service, "", strings.NewReader(pkt.Flush)))
		assert.EqualError(t, err, r.URL+" answers: disk full", service)
	}
	_, _, err := r.LFS(t.Context(), "download")
	assert.EqualError(t, err, "asking for the LFS server: "+r.URL+" answers: disk full")
}

func TestOneFailureDoesNotEndVersion2(t *testing.T) {
	t.Parallel()
	once := filepath.Join(t.TempDir(), "fail")
	r := startForge(t, "rm "+once+` 2>/dev/null && exit 1; eval "$SSH_ORIGINAL_COMMAND"`)
	for _, fails := range []bool{false, true, false} {
		if fails {
			require.NoError(t, os.WriteFile(once, nil, 0o600))
		}
		answer, err := advertise(t, r)
		require.Equal(t, fails, err != nil)
		assert.Equal(t, !fails, strings.Contains(answer, "version 2"))
	}
}

// Each of these servers stays silent for good, so the length of the limit decides nothing.
func TestEachTransportGivesUpOnSilence(t *testing.T) {
	// A closed connection ends the script, through SIGPIPE. Messages don't count as an answer.
	const hang = "while echo >&2; do sleep 0.1; done"
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	for name, c := range map[string]struct{ script, request string }{
		"http":                    {},
		"ssh, in the handshake":   {},
		"ssh, before a word":      {script: hang},
		"ssh, taking the request": {"printf 0000; " + hang, strings.Repeat("x", 8<<20)},
		"ssh, before its answer":  {script: "printf 0000; " + hang},
		"ssh, within its answer":  {script: "printf 00000008half; " + hang},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := open(t, policyfile.Repository{URL: "http://" + listener.Addr().String() + "/app"})
			if c.script != "" {
				r = startForge(t, c.script)
				// With a connection at hand, the limit isn't spent on the handshake.
				pool := r.Transport.(*sshTransport).sshPool
				client, _, err := pool.dial(t.Context())
				require.NoError(t, err)
				pool.release(client)
			} else if name != "http" {
				repository := startSSHD(t)
				repository.URL = "ssh://git@" + listener.Addr().String() + "/app"
				r = open(t, repository)
			}
			r.maxSilence = time.Second
			_, err := readAll(r.Call(bounded(t), ReceivePack, "", strings.NewReader(c.request)))
			assert.ErrorContains(t, err, "upstream was silent for 1 seconds")
		})
	}
}

func keygen(t *testing.T, args ...string) {
	t.Helper()
	out, err := exec.Command("ssh-keygen", append([]string{"-q"}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func newKey(t *testing.T, options ...string) string {
	t.Helper()
	testenv.Need(t, "ssh-keygen")
	file := filepath.Join(t.TempDir(), "key")
	keygen(t, append(options, "-N", "", "-f", file)...)
	return file
}

func TestAUserCertificateBesideTheKeyOrInTheAgent(t *testing.T) {
	testenv.Need(t, "ssh-agent", "ssh-add")
	me, err := user.Current()
	require.NoError(t, err)
	authority := newKey(t, "-t", "ed25519")
	repository := startSSHD(t, "TrustedUserCAKeys "+authority+".pub")
	socket := filepath.Join(t.TempDir(), "s")
	t.Setenv("SSH_AUTH_SOCK", socket)
	agent := exec.CommandContext(t.Context(), "ssh-agent", "-D", "-a", socket)
	ready, err := agent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, agent.Start())
	t.Cleanup(func() { _ = agent.Wait() })
	_, err = ready.Read(make([]byte, 1))
	require.NoError(t, err)

	// A key that is registered itself works beside an expired certificate.
	keygen(t, "-s", authority, "-I", "old", "-n", me.Username, "-V", "-2h:-1h", repository.Credential.SSHKey+".pub")
	_, err = advertise(t, open(t, repository))
	require.NoError(t, err)

	for _, key := range []string{newKey(t, "-t", "ed25519"), newKey(t, "-t", "rsa", "-b", "2048")} {
		repository.Credential.SSHKey = key
		r := open(t, repository)
		_, err = advertise(t, r)
		require.ErrorContains(t, err, "refuses the keeper's ssh key")
		keygen(t, "-s", authority, "-I", "keeper", "-n", me.Username, key+".pub")
		_, err = advertise(t, r)
		require.NoError(t, err)

		require.NoError(t, exec.Command("ssh-add", "-D").Run())
		require.NoError(t, exec.Command("ssh-add", key).Run())
		repository.Credential.SSHKey = ""
		_, err = advertise(t, open(t, repository))
		require.NoError(t, err)
	}
}

func TestHostCertificates(t *testing.T) {
	t.Parallel()
	authority, stranger, key := newKey(t, "-t", "ecdsa"), newKey(t, "-t", "ecdsa"), newKey(t, "-t", "rsa", "-b", "2048")
	repository := startSSHD(t, "HostKey "+key, "HostCertificate "+key+"-cert.pub")
	address, err := url.Parse(repository.URL)
	require.NoError(t, err)
	withPort := "[127.0.0.1]:" + address.Port()
	line := func(start, key string) string {
		public, err := os.ReadFile(key + ".pub")
		require.NoError(t, err)
		return fmt.Sprintf("%s %s", start, public)
	}
	trust := line("@cert-authority "+withPort, authority)
	for _, c := range []struct{ knownHosts, signing, want string }{
		{trust, "", ""},
		{line("@cert-authority *", authority), "", ""},
		{line("@cert-authority 127.0.0.1", authority), "", ""},
		{line("@cert-authority *", stranger) + line(withPort, key), "", ""},
		{line("@cert-authority *", stranger), "", "host certificate"},
		{line("@cert-authority other.example", authority), "", "is not known"},
		{line("127.0.0.1", authority), "", "is not known"},
		{trust + line("@revoked *", key), "", "revoked"},
		{trust + line("@revoked *", authority), "", "revoked"},
		{trust, "-n other.example", "valid principals"},
		{trust, "-V -2h:-1h", "expired"},
	} {
		keygen(t, append(strings.Fields("-h -I host -n 127.0.0.1 "+c.signing), "-s", authority, key+".pub")...)
		require.NoError(t, os.WriteFile(repository.KnownHosts, []byte(c.knownHosts), 0o600))
		if _, err := advertise(t, open(t, repository)); c.want == "" {
			assert.NoError(t, err, c.knownHosts)
		} else {
			assert.ErrorContains(t, err, c.want, c.knownHosts)
		}
	}
}
