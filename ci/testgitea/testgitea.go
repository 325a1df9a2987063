// Package testgitea runs a real Gitea on loopback, with everything that could call out turned off.
// It is test support and no part of imgtool's API.
package testgitea

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// Owner is the server's administrator, who owns its repositories.
const Owner = "acme"

const password = "a-made-up-password"

const baseSettings = `WORK_PATH = %[1]s
RUN_USER = %[2]s
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = %[3]d
ROOT_URL = http://127.0.0.1:%[3]d/
OFFLINE_MODE = true
DISABLE_SSH = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
DISABLE_WEBHOOKS = true
[oauth2]
ENABLED = false
[repository]
DISABLE_MIGRATIONS = true
[mirror]
ENABLED = false
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[log]
LEVEL = Warn
`

// supervisor runs Gitea until its standard input ends, so that no server and no folder outlives a
// test process, however that ends.
const supervisor = `"$@" web & read -r _; kill -9 $!; wait; rm -rf "$HOME"`

// Server is a running Gitea.
type Server struct {
	// URL is http://127.0.0.1:PORT.
	URL string
	// Binary and Config are the program and its app.ini, for a command such as gitea serv.
	Binary, Config string
	// Account is the user that Gitea's commands must run as: nobody if the test runs as root, which
	// Gitea refuses.
	Account *user.User

	stop func()
}

var shared struct {
	sync.Mutex
	server *Server
}

// Shared returns the test process's one server with the usual settings.
func Shared(t testing.TB) *Server {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		shared.server = start(t, "")
	}
	return shared.server
}

// Start returns a server for this test alone. The settings are added to app.ini, each below its
// [section], and win over the usual ones.
func Start(t testing.TB, settings string) *Server {
	t.Helper()
	s := start(t, settings)
	t.Cleanup(s.stop)
	return s
}

func start(t testing.TB, settings string) *Server {
	t.Helper()
	installed := testenv.Conda(t, "gitea")
	dir, err := os.MkdirTemp("", "gitea")
	require.NoError(t, err)
	s := &Server{Binary: filepath.Join(dir, "gitea"), Config: filepath.Join(dir, "app.ini")}
	s.stop = func() { _ = os.RemoveAll(dir) }
	ready := false
	defer func() {
		if !ready {
			s.stop()
		}
	}()
	s.Account, err = user.Current()
	if os.Geteuid() == 0 {
		s.Account, err = user.Lookup("nobody")
	}
	require.NoError(t, err)
	// The account may have no way into the checkout.
	if os.Link(installed, s.Binary) != nil {
		require.NoError(t, exec.Command("cp", installed, s.Binary).Run())
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s.URL = "http://" + listener.Addr().String()
	port := listener.Addr().(*net.TCPAddr).Port
	config := fmt.Sprintf(baseSettings, dir, s.Account.Username, port) + settings
	require.NoError(t, os.WriteFile(s.Config, []byte(config), 0o600))
	uid, gid := s.ids()
	require.NoError(t, os.Chown(dir, uid, gid))
	require.NoError(t, os.Chown(s.Config, uid, gid))
	s.Run(t, "migrate")
	s.Run(t, "admin", "user", "create", "--admin", "--username", Owner, "--password", password,
		"--email", Owner+"@example.com", "--must-change-password=false")

	log, err := os.Create(filepath.Join(dir, "output"))
	require.NoError(t, err)
	defer log.Close()
	server := s.command("sh", "-c", supervisor, "sh", s.Binary, "--config", s.Config)
	server.Stdout, server.Stderr = log, log
	lifeline, err := server.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	require.NoError(t, server.Start())
	s.stop = func() {
		_ = lifeline.Close()
		_ = server.Wait()
	}
	for deadline := time.Now().Add(2 * time.Minute); !s.healthy(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			output, _ := os.ReadFile(log.Name())
			t.Fatalf("Gitea did not start: %s", output)
		}
	}
	ready = true
	return s
}

func (s *Server) healthy() bool {
	response, err := client.Get(s.URL + "/api/healthz")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode == http.StatusOK
}

func (s *Server) ids() (uid, gid int) {
	uid, _ = strconv.Atoi(s.Account.Uid)
	gid, _ = strconv.Atoi(s.Account.Gid)
	return uid, gid
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = filepath.Dir(s.Config)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir, "USER=" + s.Account.Username}
	// In a group of its own, the supervisor survives a Ctrl-C and cleans up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if uid, gid := s.ids(); uid != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return cmd
}

// Run runs one of Gitea's commands as Account, requires success, and returns the trimmed output.
func (s *Server) Run(t testing.TB, args ...string) string {
	t.Helper()
	out, err := s.command(s.Binary, append([]string{"--config", s.Config}, args...)...).CombinedOutput()
	require.NoError(t, err, "gitea %v: %s", args, out)
	return strings.TrimSpace(string(out))
}
