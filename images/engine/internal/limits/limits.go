// Package limits decides which limits a container gets on a machine, and reads from its cgroups
// which of them it reached.
package limits

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/docker/go-units"
)

// Asked is engine.Limits.
type Asked struct {
	Memory, Pids int64
	CPUs         float64
	ShmSize      int64
	Defaults     bool
}

// Machine is where an engine runs its containers.
type Machine struct {
	Memory int64
	CPUs   int
	// Controllers holds those of memory, swap, cpu and pids that the engine can use.
	Controllers []string
	Rootless    bool
}

// Set is the limits of one container. Zero leaves a limit to the engine, and -1 lifts it.
type Set struct {
	Memory, MemoryAndSwap, Pids, ShmSize int64
	// CPUQuota is the processor time in each CPUPeriod.
	CPUQuota int64
	// UserPids is RLIMIT_NPROC, which in a user namespace stands in for Pids.
	UserPids int64
}

// CPUPeriod is the kernel's default, in microseconds.
const CPUPeriod = 100_000

// On returns the limits to set on a machine. It drops a default that can't be enforced there, and
// refuses such a limit if it was asked for.
func (a Asked) On(m Machine) (Set, error) {
	if !(a.CPUs >= 0 && a.CPUs <= float64(m.CPUs)) {
		return Set{}, fmt.Errorf("--cpus %v is out of range; the engine's machine has %d processors", a.CPUs, m.CPUs)
	}
	has := func(controller string) bool { return slices.Contains(m.Controllers, controller) }
	s := Set{
		Memory: max(a.Memory, 0), Pids: max(a.Pids, -1), ShmSize: max(a.ShmSize, 0),
		CPUQuota: int64(math.Ceil(a.CPUs*CPUPeriod - 1e-6)),
	}
	for _, need := range []struct {
		controller string
		value      int64
	}{{"memory", s.Memory}, {"swap", s.Memory}, {"cpu", s.CPUQuota}, {"pids", s.Pids}} {
		if need.value > 0 && !has(need.controller) {
			return Set{}, m.Refuse(need.controller)
		}
	}
	if a.Defaults {
		s.ShmSize = cmp.Or(s.ShmSize, min(2*units.GiB, m.Memory/4))
		if a.Memory == 0 && has("memory") {
			s.Memory = m.Memory / 4 * 3 / units.MiB * units.MiB
		}
		// A quarter of the kernel's own defaults for pid_max and threads-max.
		pids := min(max(32768, 1024*int64(m.CPUs)), m.Memory/(128*units.KiB)) / 4
		if a.Pids == 0 && has("pids") {
			s.Pids = pids
		} else if a.Pids == 0 && m.Rootless {
			s.UserPids = min(pids, ownProcessLimit())
		}
	}
	if has("swap") {
		s.MemoryAndSwap = s.Memory
	}
	if !has("pids") {
		s.Pids = 0
	}
	return s, nil
}

// Refuse returns the error for a limit whose controller the engine can't use.
func (m Machine) Refuse(controller string) error {
	flag := map[string]string{"memory": "--memory", "swap": "--memory", "cpu": "--cpus", "pids": "--pids-limit"}[controller]
	cause, remedy := "the engine can't use the "+controller+" cgroup controller here", "enable that controller"
	switch {
	case controller == "swap":
		cause, remedy = "the kernel doesn't count swap", "boot with swapaccount=1"
	case m.Rootless:
		remedy = "run as root, or on cgroup v2 with that controller delegated to you, under systemd-run --user --scope"
	}
	return fmt.Errorf("%s can't be enforced: %s; %s, or leave the flag out", flag, cause, remedy)
}
