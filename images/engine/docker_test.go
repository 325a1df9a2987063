package engine

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A test can have neither SELinux nor Docker Desktop, so a script around the real docker says that
// it is both. It logs each create, and fails one on request as a virtual machine's mount does.
const disguisedDocker = `#!/bin/sh
case $1 in
info)
	"$REAL" "$@" | sed 's/"OperatingSystem":"[^"]*"/"OperatingSystem":"Docker Desktop"/; s/"SecurityOptions":\[/&"name=selinux",/'
	exit ;;
create)
	echo "$@" >"$0.create"
	case $* in *unshared*) echo "operation not supported" >&2; exit 1 ;; esac ;;
esac
exec "$REAL" "$@"
`

func TestDockerUnderSELinuxAndInAVirtualMachine(t *testing.T) {
	plain, dir := openEngine(t, "docker").(*client), t.TempDir()
	assert.False(t, plain.desktop)
	real, err := exec.LookPath("docker")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "docker"), []byte(disguisedDocker), 0o755))
	t.Setenv("REAL", real)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	eng, err := Open(t.Context(), "docker")
	require.NoError(t, err)
	prepared := prepare(t, eng, busybox(t))
	socket := filepath.Join(dir, "s")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	defer listener.Close()

	for _, c := range []struct {
		source, target, command string
		explained               bool
	}{
		{socket, "/shared", "exit 1", false},
		{socket, "/shared", "exit 12", true},
		{socket, "/unshared", "true", true},
		{dir, "/unshared", "true", false},
	} {
		var said bytes.Buffer
		mounts := []Mount{{Source: c.source, Target: c.target}}
		_, err := prepared.Run(t.Context(), Launch{Command: []string{c.command}, Mounts: mounts, Stderr: &said})
		if c.target == "/unshared" {
			require.ErrorContains(t, err, "operation not supported")
			said.WriteString(err.Error())
		} else {
			require.NoError(t, err)
		}
		assert.Equal(t, c.explained, strings.Contains(said.String(), "run imgtool inside a Linux virtual machine"), "%+v", c)
	}
	created, err := os.ReadFile(filepath.Join(dir, "docker.create"))
	require.NoError(t, err)
	assert.Contains(t, string(created), " --security-opt=label=disable ")
}
