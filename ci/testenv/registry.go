package testenv

import (
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
)

// RegistryUser is the user of a registry that has a password.
const RegistryUser = "tester"

// Registry starts docker-registry on loopback and returns its HOST:PORT. With a password, it also
// logs the test in.
func Registry(t testing.TB, password string) string {
	t.Helper()
	Need(t, "docker-registry")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	host, dir := listener.Addr().String(), t.TempDir()
	require.NoError(t, listener.Close())

	config := fmt.Sprintf("version: 0.1\nlog: {level: error}\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", dir, host)
	if password != "" {
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		require.NoError(t, err)
		users := filepath.Join(dir, "htpasswd")
		require.NoError(t, os.WriteFile(users, fmt.Appendf(nil, "%s:%s\n", RegistryUser, hash), 0o600))
		config += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", users)
		Login(t, host, password)
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.yml"), []byte(config), 0o600))

	server := exec.Command("docker-registry", "serve", filepath.Join(dir, "config.yml"))
	server.Env = []string{} // it would take REGISTRY_AUTH_FILE for a setting of its own
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", host)
		return err == nil && conn.Close() == nil
	}, time.Minute, 20*time.Millisecond, "docker-registry did not start")
	return host
}

// Login points DOCKER_CONFIG at a credential file for the registry, as docker login writes it.
func Login(t testing.TB, host, password string) {
	t.Helper()
	dir := t.TempDir()
	auth := base64.StdEncoding.EncodeToString([]byte(RegistryUser + ":" + password))
	config := fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, host, auth)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	t.Setenv("DOCKER_CONFIG", dir)
}
