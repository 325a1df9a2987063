package main_test

import (
	"strings"

	"github.com/stretchr/testify/require"
)

func runLimits(h *runHost) {
	_, stderr := h.finish(h.script(`dd if=/dev/zero of=/dev/shm/frame bs=1M count=200; exit 137`, "--timeout", "1h"), 137)
	require.NotContains(h, stderr, "imgtool: the")
	_, stderr = h.finish(h.script(`dd if=/dev/zero of=/dev/null bs=200M count=1 || exit 3`, "-m", "64m", "--cpus", "0.9"), 3)
	require.Contains(h, stderr, "ran out of memory, and a process was killed (--memory 64MiB)")
	stdout, stderr := h.finish(h.script(`trap 'echo told; exit' TERM; sleep 60 & wait`, "--timeout", "5s"), 124)
	require.Equal(h, "told\n", stdout)
	require.Contains(h, stderr, "(--timeout 5s)")
}

func runTimeouts(h *runHost) {
	h.finish(h.script(`sleep 60`, "--timeout", "1ns"), 124)
	stdout, _ := h.finish(h.script(`trap '' TERM; sleep 60; echo survived`, "--timeout", "3s"), 124)
	require.Empty(h, stdout)
}

func runLimitValues(h *runHost) {
	h.bash(`true`, "-m", "0", "--cpus", "0", "--pids-limit", "-1", "--shm-size", "0", "--timeout", "0")
	for _, flag := range strings.Fields(`--memory=1m --memory=-1 --memory=lots --memory= --memory=1e30 --cpus=-1
		--cpus=NaN --cpus=0.001 --pids-limit=-2 --pids-limit=3 --pids-limit=1.5 --shm-size=-1 --timeout=5 --timeout=-1s`) {
		_, stderr := h.finish(h.script(`true`, flag), 2)
		require.Regexp(h, "invalid argument .* flag: give ", stderr, flag)
	}
}
