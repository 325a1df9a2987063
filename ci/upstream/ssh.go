package upstream

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

const sshd = "/usr/sbin/sshd"

// SSH returns a repository's ssh URL. The first call starts sshd with these lines of sshd_config,
// until that test ends. Like any sshd, it needs "AcceptEnv GIT_PROTOCOL" to serve git's protocol 2.
func (h *Host) SSH(t testing.TB, name string, config ...string) string {
	t.Helper()
	testenv.Need(t, sshd, "ssh-keygen")
	h.sshOnce.Do(func() { h.startSSH(t, config) })
	me, err := user.Current()
	require.NoError(t, err)
	return "ssh://" + me.Username + "@" + h.sshAddress + h.Dir(name)
}

func (h *Host) startSSH(t testing.TB, config []string) {
	dir := filepath.Dir(h.KeyFile)
	hostKey := filepath.Join(dir, "host_key")
	for _, key := range []string{hostKey, h.KeyFile} {
		require.NoError(t, exec.CommandContext(t.Context(), "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	}
	if os.Geteuid() == 0 {
		// sshd insists on this folder, which its service unit would make.
		require.NoError(t, os.MkdirAll("/run/sshd", 0o755))
	}
	// Forges answer git-lfs-authenticate with the LFS server's address and a header for it.
	script := fmt.Sprintf("#!/bin/sh\necho '{\"href\":\"%s/lfs.git/info/lfs\",\"header\":{\"Authorization\":\"Basic %s\"}}'\n",
		h.plain.URL, base64.StdEncoding.EncodeToString([]byte(User+":"+Password)))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "git-lfs-authenticate"), []byte(script), 0o700)) //nolint:gosec // a script

	args := []string{"-i", "-f", os.DevNull, "-h", hostKey}
	for _, line := range append(config, "AuthorizedKeysFile "+h.KeyFile+".pub", "StrictModes no", "UsePAM no", "PasswordAuthentication no",
		"SetEnv HOME="+dir+" PATH="+dir+":/usr/bin:/bin") {
		args = append(args, "-o", line)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	h.sshAddress = listener.Addr().String()
	public, err := os.ReadFile(hostKey + ".pub")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(h.KnownHosts, fmt.Appendf(nil, "[127.0.0.1]:%d %s", listener.Addr().(*net.TCPAddr).Port, public), 0o600))

	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { serveSSH(t.Context(), conn.(*net.TCPConn), args) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
}

// serveSSH runs sshd as inetd would, so the port is known and open before any client comes.
func serveSSH(ctx context.Context, conn *net.TCPConn, args []string) {
	defer conn.Close()
	socket, err := conn.File()
	if err != nil {
		return
	}
	defer socket.Close()
	cmd := exec.CommandContext(ctx, sshd, args...)
	cmd.Stdin, cmd.Stdout = socket, socket
	_ = cmd.Run()
	// This also ends the children of an sshd that was killed.
	_ = conn.CloseRead()
}
