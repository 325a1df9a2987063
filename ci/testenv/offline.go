package testenv

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

const offlineVariable = "IMGTOOL_TEST_OFFLINE"

// Offline runs a top-level test's body in a new process, whose network namespace has only loopback.
// That is for programs that may call home.
func Offline(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv(offlineVariable) == t.Name() {
		body()
		return
	}
	NeedRoot(t)
	Need(t, "unshare", "ip")
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "unshare", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh",
		self, "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), offlineVariable+"="+t.Name())
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name()+" ")
}
