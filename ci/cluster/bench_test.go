//go:build cluster

package cluster

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkClusterStart compares the time to a command's first output with that of kubectl run for a bare
// pod: the same image and profile, with no entrypoint, keeper or policy.
func BenchmarkClusterStart(b *testing.B) {
	const target, turns = 2.5, 11
	const restricted = `{"spec": {"securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}, "containers": [
		{"name": "bare", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}]}}`
	enforce(b)
	f := newFixture(b)
	untilOutput := func(cmd *exec.Cmd) time.Duration {
		out, err := cmd.StdoutPipe()
		require.NoError(b, err)
		start := time.Now()
		require.NoError(b, cmd.Start())
		line := make([]byte, len("started"))
		_, _ = out.Read(line)
		took := time.Since(start)
		require.Equal(b, "started", string(line))
		require.NoError(b, cmd.Wait())
		f.leavesNothing()
		return took
	}
	var ours, bare []time.Duration
	// The first turns pull the image to both nodes.
	for turn := -2; turn < turns; turn++ {
		cmd := f.admin("run", "bare", "--image", image, "--restart=Never", "--attach", "--rm", "--quiet", "--override-type=strategic",
			"--overrides", strings.Join(strings.Fields(restricted), " "), "--command", "--", "echo", "started")
		if our, their := untilOutput(f.command(runs("echo started")...)), untilOutput(cmd); turn >= 0 {
			ours, bare = append(ours, our), append(bare, their)
		}
	}
	slices.Sort(ours)
	slices.Sort(bare)
	ratio := float64(ours[turns/2]) / float64(bare[turns/2])
	b.Logf("start/bare-pod: %v against %v; ours from %v to %v", ours[turns/2], bare[turns/2], ours[0], ours[turns-1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratio, "start/bare-pod-x")
	require.LessOrEqual(b, ratio, target)
}
