//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
)

func aClusterThatEnforcesNothingIsRefused(f *fixture) {
	proved := make(chan result)
	go func() {
		proved <- f.imgtool("prove", image, "--engine=kubernetes", "--receipts=receipts", "--box=node1")
	}()
	r := f.imgtool(runs("echo ran", "--audit=audit.jsonl")...)
	assert.Equal(f, 12, r.code, r.stderr)
	assert.Empty(f, r.stdout)
	assert.Contains(f, r.stderr, "launch refused [egress]: the keeper's canary port answers")
	assert.Contains(f, r.stderr, "enforces NetworkPolicy")
	assert.Contains(f, f.passes("audit", "show", "audit.jsonl", "--summary"), "1 launch, exit code 12")

	r = <-proved
	assert.Equal(f, 1, r.code, r.stderr)
	assert.Contains(f, r.stdout, "canary port answers")
}

func aFailedPullIsNamed(f *fixture) {
	// The nodes don't trust this name of the registry.
	f.refuses(f.imgtool("run", "localhost:5000/agent:1", "--engine=kubernetes"), "can't pull the image", "localhost:5000")
}

func aQuotaIsNamed(f *fixture) {
	// The first refuses the keeper's pod, and the second the agent's.
	for _, pods := range []string{"0", "1"} {
		f.leavesNothing()
		f.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: "` + pods + `"}}}`)
		f.kubectl("wait", "resourcequota/few", "--for=jsonpath={.status.hard.pods}="+pods)
		f.refuses(f.imgtool(runs("true")...), "exceeded quota: few")
	}
}

func aPodWithNoNodeIsNamed(f *fixture) {
	f.refuses(f.imgtool(runs("true", "--memory=9t", "--pending-timeout=1s", "--name=big")...), "no node has taken the agent's pod", "Insufficient memory")
	assert.Empty(f, f.passes("ps", "-aq"))
}

func aRuntimeClassIsUsed(f *fixture) {
	f.refuses(f.imgtool(runs("true", "--runtime-class=unknown")...), `RuntimeClass "unknown" not found`)
	f.apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gvisor}, handler: runsc}`)
	f.refuses(f.imgtool(runs("true", "--runtime-class=gvisor", "--pending-timeout=1s")...), "agent's pod", `no runtime for "runsc"`)
	f.kubectl("patch", "role/imgtool", "--type=json", "-p", `[{"op": "replace", "path": "/rules/5/verbs", "value": ["get"]}]`)
	f.refuses(f.imgtool(runs("true", "--runtime-class=unknown", "--pending-timeout=1s")...), "has not made the agent's pod", `"events"`)
}

func anotherPolicyIsRefused(f *fixture) {
	f.apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: dns}, spec: {podSelector: {}, egress: [{ports: [{port: 53}]}]}}`)
	f.refuses(f.imgtool(runs("true")...), "the NetworkPolicy dns would let the agent past its keeper")
	// A copy of a printed policy has a run's label.
	f.kubectl("label", "networkpolicy/dns", "dev.deny-gate.run=old")
	r := f.imgtool("prove", image, "--engine=kubernetes", "--receipts=receipts", "--box=node1")
	assert.Equal(f, 1, r.code)
	assert.Contains(f, r.stdout, "the NetworkPolicy dns would let the agent past its keeper")
	f.kubectl("delete", "networkpolicy/dns")
}

func aRunThatNeverStartsIsRemoved(f *fixture) {
	cmd := f.command(runs("true", "--node-selector=none=such")...)
	require.NoError(f, cmd.Start())
	require.Eventually(f, func() bool { return strings.Count(f.objects(), "pod/") == 2 }, time.Minute, 200*time.Millisecond)
	require.NoError(f, cmd.Process.Kill())
	_ = cmd.Wait()
	job := strings.TrimSpace(f.kubectl("get", "jobs", "-o", "name"))
	require.Equal(f, "720", f.kubectl("get", job, "-o", "jsonpath={.spec.activeDeadlineSeconds}"))
	// This stands in for those 12 minutes.
	f.kubectl("patch", job, "--type=merge", "-p", `{"spec": {"activeDeadlineSeconds": 1}}`)
}

func onlyVerifiedImagesRun(f *fixture) {
	const ungated, bypassed = host + ":5000/ungated:1", host + ":5000/bypassed:1"
	push(f, ungated, testimage.Plain(f))
	push(f, bypassed, testimage.WithConfig(f, testimage.Gated(f), func(c *v1.ConfigFile) { c.Config.Entrypoint = nil }))
	for _, args := range [][]string{{ungated}, {bypassed}, {image, "--keeper-image", ungated}} {
		r := f.imgtool(append([]string{"run", "--engine=kubernetes"}, args...)...)
		assert.Equal(f, 1, r.code, r.stderr)
		assert.Contains(f, r.stderr, "did not pass verification")
	}
	f.refuses(f.imgtool("run", "sandbox", "--engine=kubernetes"), "not in one")
	f.write("bus.yaml", "dbus: {allow: [{destination: org.example.App, interface: org.example.App, member: Notify}]}")
	f.refuses(f.imgtool(runs("true", "--policy=bus.yaml")...), "dbus.allow does not work on Kubernetes")
	// The keeper would come from this gate.
	const unknown = host + ":5000/unknown:1"
	push(f, unknown, testimage.WithConfig(f, testimage.Gated(f), func(c *v1.ConfigFile) { c.Config.Labels[layers.LabelGate] = "sha256:0" }))
	r := f.imgtool("prove", unknown, "--engine=kubernetes", "--receipts=receipts")
	assert.Equal(f, 2, r.code)
	assert.Contains(f, r.stderr, "has no gate that this imgtool can run on Kubernetes")

	// With no engine on this machine the pass is a static one, which no other engine takes for a full one.
	bare := f.TempDir()
	cmd := f.command("run", image, "--engine=kubernetes", "--dry-run")
	// runc needs that capability, and Podman and Docker are not on this PATH.
	cmd.Path, cmd.Args = "/usr/bin/setpriv", append([]string{"setpriv", "--bounding-set=-sys_admin"}, cmd.Args...)
	cmd.Env = append(cmd.Env, "PATH="+bare, "XDG_CACHE_HOME="+bare)
	r = finish(cmd)
	assert.Contains(f, f.succeeds(r), "kubernetes.io/arch: "+runtime.GOARCH)
	assert.Contains(f, r.stderr, "only the static checks")
	passes, err := os.ReadDir(filepath.Join(bare, "imgtool/verified"))
	require.NoError(f, err)
	require.Len(f, passes, 1)
	assert.Contains(f, passes[0].Name(), "-static-")
}
