package firewall

import (
	"os/exec"
	"runtime"
	"testing"

	"github.com/google/nftables"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/ci/testenv"
)

func TestReadBackNoticesAChange(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.Need(t, "nft")
	// The thread stays locked, so that it and its namespace end with the test.
	runtime.LockOSThread()
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
	for _, change := range []string{"insert rule inet deny-gate egress accept", "add chain inet deny-gate egress { policy accept; }"} {
		require.NoError(t, Install(nil))
		conn := &nftables.Conn{}
		chain, err := conn.ListChain(&nftables.Table{Name: "deny-gate", Family: nftables.TableFamilyINet}, "egress")
		require.NoError(t, err)
		require.NoError(t, readBack(conn, chain, rules(nil)))
		out, err := exec.Command("nft", change).CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Error(t, readBack(conn, chain, rules(nil)), change)
	}
}
