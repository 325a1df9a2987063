package engine

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Both end by themselves, also where no limit holds.
const (
	use100MB    = "dd if=/dev/zero of=/dev/null bs=100M count=1"
	start40Jobs = "for i in $(seq 40); do sleep 30 & done"
)

func testLimits(t *testing.T, p Prepared) {
	run := func(l Limits, text string) (int, string) {
		var stderr bytes.Buffer
		code, err := p.Run(t.Context(), Launch{Command: []string{text}, Limits: l, Stderr: &stderr})
		require.NoError(t, err)
		_, said, _ := strings.Cut(stderr.String(), "imgtool: ")
		return code, said
	}
	const shmSize = "echo $(( $(stat -f -c '%b * %S' /dev/shm) >> 20 ))"
	assert.Equal(t, "100", script(t, p, shmSize, Launch{Limits: Limits{ShmSize: 100 << 20, Memory: -1, Pids: -1}}))
	_, err := p.Run(t.Context(), Launch{Limits: Limits{ShmSize: 1 << 20}, Mounts: []Mount{{Source: "/etc", Target: "/dev/shm"}}})
	require.ErrorContains(t, err, "--shm-size can't be enforced")
	_, err = p.Run(t.Context(), Launch{Limits: Limits{CPUs: 1e6}})
	require.ErrorContains(t, err, "out of range")
	code, said := run(Limits{Defaults: true}, "dd if=/dev/zero of=/dev/shm/frame bs=1M count=200 && exit 137")
	assert.Equal(t, 137, code)
	assert.Empty(t, said, "an exit code alone shows no limit")

	if _, err := p.Run(t.Context(), Launch{Limits: Limits{Pids: 100}}); err != nil && os.Geteuid() != 0 {
		t.Log(err)
		testLimitsWithoutCgroups(t, p)
		return
	}
	for _, c := range []struct {
		script string
		code   int
		said   string
	}{
		{"exec " + use100MB, 137, "the container ran out of memory, and a process was killed (--memory 32MiB)\n"},
		{use100MB + "; exit 3", 3, "the container ran out of memory, and a process was killed (--memory 32MiB)\n"},
		{use100MB + "; exit 0", 0, ""},
		{start40Jobs, 2, "the container reached its limit on processes and threads (--pids-limit 20)\n"},
	} {
		code, said := run(Limits{Memory: 32 << 20, Pids: 20}, c.script)
		assert.Equal(t, c.code, code, c.script)
		assert.Equal(t, c.said, said, c.script)
	}
	assert.NoFileExists(t, "oom", "conmon's")

	const read = `cd /sys/fs/cgroup; echo $(cat memory.swap.max cpu.max memory/memory.memsw.limit_in_bytes cpu/cpu.cfs_quota_us 2>&-)`
	assert.Contains(t, []string{"0 50000 100000", "33554432 50000"},
		script(t, p, read, Launch{Limits: Limits{Memory: 32 << 20, CPUs: 0.5}}), "no swap, and half a processor")
}

func testLimitsWithoutCgroups(t *testing.T, p Prepared) {
	for flag, l := range map[string]Limits{"--memory": {Memory: 32 << 20}, "--cpus": {CPUs: 1}, "--pids-limit": {Pids: 20}} {
		var out bytes.Buffer
		_, err := p.Run(t.Context(), Launch{Limits: l, Stdout: &out})
		require.ErrorContains(t, err, flag+" can't be enforced")
		assert.Empty(t, out.String(), "the command ran")
	}
	processes := func(l Limits) int {
		n, err := strconv.Atoi(script(t, p, `awk '/processes/ {print $4}' /proc/self/limits`, Launch{Limits: l}))
		require.NoError(t, err)
		return n
	}
	assert.Less(t, processes(Limits{Defaults: true}), processes(Limits{Defaults: true, Pids: -1}))
}
