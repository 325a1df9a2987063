package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/machineid"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/receipt"
)

// TestProveInTheOwnersOwnLaunch follows docs/proofs.md with plain docker commands.
func TestProveInTheOwnersOwnLaunch(t *testing.T) {
	imgtool, extracted := testenv.Imgtool(t), t.TempDir()
	testenv.Docker(t)
	const plain, gated = "example.com/plain:1", "example.com/gated:1"
	require.NoError(t, store.Save(t.Context(), "docker-daemon:"+plain, []v1.Image{testimage.Plain(t)}, store.Options{}))
	require.NoError(t, store.Save(t.Context(), "docker-daemon:"+gated, []v1.Image{testimage.Gated(t)}, store.Options{}))
	gateDigest := strings.TrimSpace(captureProgram(t, imgtool, "layer", "--extract", extracted).stdout)

	docker := func(t *testing.T, line string) outcome { return captureProgram(t, "docker", strings.Fields(line)...) }
	start := func(t *testing.T, options string) string {
		started := docker(t, "run -d "+options+" "+gated+" sleep 600")
		require.Zero(t, started.code, started.stderr)
		id := strings.TrimSpace(started.stdout)
		t.Cleanup(func() { removeContainer(t, id) })
		// The launch checks are over once the command runs.
		require.Eventually(t, func() bool { return docker(t, "exec "+id+" pidof sleep").code == 0 }, 2*time.Minute, 50*time.Millisecond)
		return id
	}
	faults := func(t *testing.T, result outcome, launch receipt.Launch) string {
		r := parseReceipt(t, result.stdout)
		assert.Equal(t, launch, r.Launch)
		assert.Equal(t, gateDigest, r.GateDigest)
		assert.Equal(t, receipt.Machine{Boot: machineid.Boot()}, r.Machine)
		assert.Equal(t, min(len(r.Faults()), 1), result.code)
		return strings.Join(r.Faults(), "\n")
	}

	t.Run("exec on a read-only root", func(t *testing.T) {
		id := start(t, "--network none --read-only --tmpfs /tmp --tmpfs /sandbox/workspaces:uid=1000")
		result := docker(t, "exec "+id+" deny-gate-proofs --box debian1")
		assert.Empty(t, faults(t, result, receipt.ByOwnerExec))
		assert.Empty(t, docker(t, "exec "+id+" find /tmp /sandbox/workspaces /dev/shm -mindepth 1").stdout)

		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "debian1.json"), []byte(result.stdout), 0o600))
		table := captureProgram(t, imgtool, "receipts", dir, "--boxes", "debian1")
		assert.Zero(t, table.code)
		assert.Contains(t, table.stdout, "debian1: cleared (the owner's own launch, by exec")
		assert.Contains(t, table.stdout, "around the shim were not tried on debian1")
	})
	t.Run("nftables", func(t *testing.T) {
		id := start(t, "--user 0 --cap-add NET_ADMIN -e SANDBOX_EGRESS=nftables")
		assert.Empty(t, faults(t, docker(t, "exec --user 1000:1000 "+id+" deny-gate-proofs"), receipt.ByOwnerExec))
		assert.Contains(t, faults(t, docker(t, "exec "+id+" deny-gate-proofs"), receipt.ByOwnerExec), `user is "root"`)
	})
	t.Run("a launcher that replaced the entrypoint", func(t *testing.T) {
		id := start(t, "-e SANDBOX_EGRESS=nftables --entrypoint env")
		found := faults(t, docker(t, "exec "+id+" deny-gate-proofs"), receipt.ByOwnerExec)
		assert.Contains(t, found, `pid_1 is "/usr/bin/busybox"`)
		assert.Contains(t, found, `no_new_privs is "not set"`)
		assert.Contains(t, found, `closed_by is "nothing"`)
	})
	t.Run("declared egress, with --hold as in the DaemonSet", func(t *testing.T) {
		id := strings.TrimSpace(docker(t, "run -d --cap-drop ALL -e SANDBOX_EGRESS=external "+gated+" "+gate.Proofs+
			" --box=node --image=example.com/gated@"+gateDigest+" --hold").stdout)
		t.Cleanup(func() { removeContainer(t, id) })
		require.Eventually(t, func() bool { return strings.HasSuffix(docker(t, "logs "+id).stdout, "\n}\n") }, 5*time.Minute, 100*time.Millisecond)
		r := parseReceipt(t, docker(t, "logs "+id).stdout)
		assert.Equal(t, []string{"incomplete: egress: egress is only declared closed by the launcher"}, r.Faults())
		assert.Equal(t, gateDigest, r.ImageDigest)
		require.Zero(t, docker(t, "kill --signal TERM "+id).code, "it is still running")
		assert.Equal(t, "0\n", docker(t, "wait "+id).stdout)
	})
	t.Run("the mounted gate", func(t *testing.T) {
		mounts := []string{
			"--mount type=bind,src=" + extracted + gate.Dir + ",dst=" + gate.Dir + ",readonly",
			"--mount type=bind,src=" + extracted + gate.Profile + ",dst=" + gate.Profile + ",readonly",
		}
		launch := func(mounts ...string) outcome {
			return docker(t, strings.Join(slices.Concat([]string{"run --rm --network none --user 1000:1000"}, mounts, []string{
				"--tmpfs /sandbox/workspaces:exec,uid=1000 -e PATH=" + gate.Bin + ":/usr/local/bin:/usr/bin:/bin",
				"-e SANDBOX_TOOLGAP_FILE=/sandbox/workspaces/.toolgap.jsonl --entrypoint", gate.Entrypoint, plain, "deny-gate-proofs",
			}), " "))
		}
		assert.Empty(t, faults(t, launch(mounts...), receipt.ByOwner))

		noGate := launch(mounts[1])
		assert.NotZero(t, noGate.code)
		assert.Empty(t, noGate.stdout)
		assert.Equal(t, gate.ExitRefused, launch(mounts[0]).code)
		for _, file := range gate.Files() {
			if file.Path == gate.Entrypoint {
				continue
			}
			genuine, err := os.ReadFile(extracted + file.Path)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(extracted+file.Path, append(slices.Clone(genuine), '\n'), file.Mode))
			assert.Equal(t, gate.ExitRefused, launch(mounts...).code, file.Path)
			require.NoError(t, os.WriteFile(extracted+file.Path, genuine, file.Mode))
		}
	})
}

func removeContainer(t *testing.T, id string) {
	t.Helper()
	assert.NoError(t, exec.Command("docker", "rm", "--force", id).Run())
}
