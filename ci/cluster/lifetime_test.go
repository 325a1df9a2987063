//go:build cluster

package cluster

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func streamsAndSignalsPass(f *fixture) {
	input := make([]byte, 3<<20)
	_, _ = rand.Read(input)
	const text = `$(HOME) $$ $$(HOME) "é`
	cmd := f.command(append(runs(`cat; echo "$1|$V|$PWD" >&2; exit 7`, "--env=V="+text, "--workdir=/tmp"), "bash", text)...)
	cmd.Stdin = bytes.NewReader(input)
	r := finish(cmd)
	assert.Equal(f, 7, r.code)
	assert.Equal(f, text+"|"+text+"|/tmp\n", r.stderr)
	assert.True(f, r.stdout == string(input), "%d of %d bytes came back", len(r.stdout), len(input))

	r = f.imgtool("run", image, "--engine=kubernetes", "--", "missing")
	assert.Equal(f, 127, r.code)
	assert.Contains(f, r.stderr, "command not found")

	cmd, wait := f.start(runs(`trap 'exit 5' INT; echo started; sleep 600 & wait`)...)
	require.NoError(f, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT)) // as Ctrl-C does
	assert.Equal(f, result{code: 5}, wait())

	cmd = f.command(runs("yes")...)
	cmd.Path, cmd.Args = "/bin/bash", append([]string{"bash", "-o", "pipefail", "-c", `"$@" | head -1`, "bash"}, cmd.Args...)
	assert.Equal(f, result{141, "y\n", ""}, finish(cmd))
}

func aTerminalWorks(f *fixture) {
	cmd := f.command(runs(`stty size; read -r line; echo "got $line"`)...)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 33, Cols: 99})
	require.NoError(f, err)
	defer terminal.Close()
	size := make([]byte, len("33 99"))
	_, err = io.ReadFull(terminal, size)
	require.NoError(f, err)
	assert.Equal(f, "33 99", string(size))
	fmt.Fprint(terminal, "typed\r")
	rest, _ := io.ReadAll(terminal) // a terminal ends in an error
	assert.Contains(f, string(rest), "got typed")
	assert.NoError(f, cmd.Wait())
}

func limitsHold(f *fixture) {
	r := f.imgtool(runs(`df -k /dev/shm; cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us; exec tail /dev/zero`,
		"--memory=64m", "--cpus=0.5", "--shm-size=8m")...)
	assert.Equal(f, 137, r.code, r.stderr)
	assert.Regexp(f, `(?s) 8192 .*\n50000\b`, r.stdout)
	assert.Contains(f, r.stderr, "ran out of memory, and a process was killed (--memory 64MiB)")

	r = f.imgtool(runs("sleep 600", "--timeout=12s")...)
	assert.Equal(f, result{124, "", "imgtool: the command ran out of time and was stopped (--timeout 12s)\n"}, r)
}

func killLeavesNothing(f *fixture) {
	cmd, wait := f.start(runs(`trap '' HUP TERM; echo started; sleep 600`)...)
	require.Len(f, strings.Fields(f.objects()), 10)
	require.NoError(f, cmd.Process.Kill())
	wait()
}

func anEvictedKeeperIsNamed(f *fixture) {
	_, wait := f.start(runs("curl -s http://www.example.com; sleep 600", "--audit=audit.jsonl")...)
	f.evict(f.kubectl("get", "pods", "-l", "dev.deny-gate.role=keeper", "-o", "jsonpath={.items[0].metadata.name}"))
	r := wait()
	_, r.stderr, _ = strings.Cut(r.stderr, "\n") // the keeper's notice of the refused host
	f.refuses(r, "the keeper's pod was evicted")
	assert.Regexp(f, `connect refused www.example.com:80.*\n.* end .*evicted`, f.passes("audit", "show", "audit.jsonl"))

	f.passes(runs("sleep 600", "--name=alone", "-d")...)
	f.evict("imgtool-keeper-alone")
	f.kubectl("wait", "--for=delete", "pod/imgtool-keeper-alone")
	assert.Contains(f, f.imgtool("ps").stderr, "alone: the keeper's pod is gone")
	f.refuses(f.imgtool("exec", "alone", "true"), "the keeper's pod is gone")
	assert.Contains(f, f.imgtool("logs", "alone").stderr, "warning: alone: its last audit records are lost")
	assert.Contains(f, f.imgtool("rm", "-f", "alone").stderr, "warning: alone: its last audit records are lost")
}

func aSurvivedInterruptHidesNoCause(f *fixture) {
	cmd, wait := f.start(runs(`trap '' INT; echo started; sleep 600`)...)
	require.NoError(f, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
	f.evict(f.kubectl("get", "pods", "-l", "dev.deny-gate.role=keeper", "-o", "jsonpath={.items[0].metadata.name}"))
	f.refuses(wait(), "the keeper's pod was evicted")
}

func whatIsLostIsSaid(f *fixture) {
	// An agent that is evicted has not succeeded, whatever it exits with.
	f.passes(runs(`trap 'exit 0' TERM; sleep 600 & wait`, "--name=evicted", "-d")...)
	f.evict(f.kubectl("get", "pods", "-l", "dev.deny-gate.role=agent", "-o", "jsonpath={.items[0].metadata.name}"))
	require.Eventually(f, func() bool {
		ended := f.kubectl("get", "jobs", "-o", "jsonpath={..conditions[*].type}")
		return (strings.Contains(ended, "Complete") || strings.Contains(ended, "Failed")) && !strings.Contains(f.objects(), "pod/imgtool-agent")
	}, time.Minute, time.Second)
	status := f.passes("ps", "-a", "--format=json")
	assert.Contains(f, status, "evicted or deleted")
	assert.NotContains(f, status, "exit_code")
	// The records come back from a run that has already ended.
	f.passes("stop", "evicted")
	assert.Regexp(f, ` end .*evicted or deleted`, f.passes("audit", "show", "--run=evicted"))
	f.passes("rm", "evicted")

	require.NoError(f, os.Mkdir(filepath.Join(f.dir, "logs"), 0o700))
	f.passes(runs("sleep 600", "--name=gone", "-d", "--audit=logs/audit.jsonl")...)
	require.NoError(f, os.RemoveAll(filepath.Join(f.dir, "logs")))
	r := f.imgtool("exec", "gone", "true")
	f.succeeds(r)
	assert.Contains(f, r.stderr, "go only to the named runs' log")
	f.kubectl("delete", "job/imgtool-agent-gone")
	r = f.imgtool("rm", "gone")
	f.succeeds(r)
	assert.Contains(f, r.stderr, "it was removed elsewhere")
	assert.Regexp(f, ` end .*removed elsewhere`, f.passes("audit", "show", "--run=gone"))
}

func (f *fixture) evict(pod string) {
	f.kubectl("create", "--raw", "/api/v1/namespaces/"+f.namespace+"/pods/"+pod+"/eviction", "-f",
		f.write("eviction.json", `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "`+pod+`"}}`))
}

func namedRunsWork(f *fixture) {
	forge, flags := f.withUpstream()
	assert.Equal(f, "fix\n", f.passes(runs(`echo first; trap 'exit 3' TERM; sleep 600 & wait`, append(flags, "--name=fix", "-d", "--audit=audit.jsonl")...)...))
	assert.Empty(f, f.kubectl("get", "jobs", "-o", "jsonpath={..activeDeadlineSeconds}"))
	f.refuses(f.imgtool(runs("true", "--name=fix")...), `already has a run "fix"`)
	f.refuses(f.imgtool("run", image, "--name=fix"), "is on Kubernetes")
	assert.Regexp(f, `fix +running.* `+image+` +kubernetes`, f.passes("ps"))
	assert.Equal(f, "first\n", f.passes("logs", "fix"))

	f.passes("exec", "fix", "--", "bash", "-c", cloneAndCommit+"git push origin HEAD:wip/fix/a")
	assert.NotEmpty(f, forge.Ref(f, "app", "refs/heads/wip/fix/a"))
	assert.Equal(f, 86, f.imgtool("exec", "-w", "/sandbox/workspaces/app", "fix", "git", "push", "origin", "HEAD:main").code)
	f.refuses(f.imgtool("rm", "fix"), "stop it first")
	f.refuses(f.imgtool("start", "fix"), "is on Kubernetes")
	f.refuses(f.imgtool("allow", "fix", "www.example.com:443"), "is on Kubernetes")

	// Another machine knows of the run only through the cluster.
	elsewhere := *f
	elsewhere.env = slices.Concat(f.env, []string{"XDG_STATE_HOME=" + f.TempDir()})
	assert.Equal(f, "fix\n", elsewhere.passes("ps", "-q", "--engine=kubernetes"))
	assert.Equal(f, "there\n", elsewhere.passes("exec", "--engine=kubernetes", "fix", "echo", "there"))

	f.passes("stop", "fix")
	assert.Contains(f, f.passes("ps", "-a"), "exited (3)")
	assert.Equal(f, "first\n", f.passes("logs", "fix"))
	f.passes("rm", "fix")
	// Three commands have brought the records back, and each is there once.
	for _, log := range [][]string{{"audit.jsonl"}, nil} {
		assert.Contains(f, f.passes(append([]string{"audit", "show", "--summary"}, log...)...), "1 launch, exit code 3")
		assert.Equal(f, 3, strings.Count(f.passes(append([]string{"audit", "show", "--kind=exec"}, log...)...), "\n"))
	}
	assert.Empty(f, f.passes("ps", "-aq"))

	// The name is free at once, and a client can come back to the command.
	f.passes(runs(`read -r line; echo "got $line"; exit 4`, "--name=fix", "-d", "-i")...)
	attach := f.command("attach", "fix")
	attach.Stdin = strings.NewReader("typed\n")
	assert.Equal(f, result{4, "got typed\n", ""}, finish(attach))
	f.passes("rm", "fix")
}

func thePolicyOutlastsThePod(f *fixture) {
	f.passes(runs(`trap '' TERM; sleep 600`, "--name=slow", "-d")...)
	removed := make(chan result, 1)
	go func() { removed <- f.imgtool("rm", "-f", "slow") }()
	for len(removed) == 0 {
		// In this order, a policy that is missing has gone before the pod.
		policies := f.kubectl("get", "networkpolicies", "-o", "name")
		if f.kubectl("get", "pods", "-l", "dev.deny-gate.role=agent", "-o", "name") != "" {
			require.Contains(f, policies, "imgtool-agent-slow")
		}
		time.Sleep(time.Second)
	}
	f.succeeds(<-removed)
}
