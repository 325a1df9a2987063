//go:build cluster

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkClusterStart compares the time until a run's first output has arrived with the time until
// kubectl sees a bare pod running, which is how Kubernetes defines a pod's start. That pod has the same image
// and profile, and no entrypoint, keeper or policy.
func BenchmarkClusterStart(b *testing.B) {
	const target, turns = 2.5, 11
	const barePod = `{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {terminationGracePeriodSeconds: 0,
		securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}, containers: [{name: bare, image: %q,
		command: [sleep, "600"], securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}}`
	enforce(b)
	f := newFixture(b)
	manifest := f.write("bare.yaml", fmt.Sprintf(strings.ReplaceAll(barePod, "\t", " "), image))
	var ours, bare []time.Duration
	// The first turns pull the image to both nodes.
	for turn := -2; turn < turns; turn++ {
		start := time.Now()
		_, wait := f.start(runs("echo started")...)
		our := time.Since(start)
		require.Zero(b, wait().code)
		f.leavesNothing()

		start = time.Now()
		f.kubectl("create", "--validate=false", "-f", manifest)
		f.kubectl("wait", "--for=condition=Ready", "pod/bare")
		if turn >= 0 {
			ours, bare = append(ours, our), append(bare, time.Since(start))
		}
		f.kubectl("delete", "pod", "bare")
	}
	slices.Sort(ours)
	slices.Sort(bare)
	ratio := float64(ours[turns/2]) / float64(bare[turns/2])
	b.Logf("start/bare-pod: %v against %v; ours from %v to %v", ours[turns/2], bare[turns/2], ours[0], ours[turns-1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratio, "start/bare-pod-x")
	require.LessOrEqual(b, ratio, target)
}
