package upstream

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/moby/sys/atomicwriter"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

var buildClient = sync.OnceValues(func() (string, error) {
	bin := filepath.Join(testenv.Checkout(), "bin", "agent")
	return bin, testenv.Locked("agent", func() error {
		cmd := exec.Command("go", "build", "-C", testenv.Checkout(), "-o", bin+"/", "./cmd/deny-gate")
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return errors.Join(err, errors.New(string(out)))
		}
		return atomicwriter.WriteFile(bin+"/ssh", fmt.Appendf(nil, "#!%s/deny-gate ssh\n", bin), 0o755)
	})
})

// AgentPath returns a PATH that starts with deny-gate and the gate's ssh, as a container's does.
func AgentPath(t testing.TB) string {
	t.Helper()
	bin, err := buildClient()
	require.NoError(t, err)
	return bin + ":" + os.Getenv("PATH")
}
