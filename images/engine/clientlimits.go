package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/imgtool/imgtool/images/engine/internal/limits"
)

// dockerMachine is the part of docker info that limits depend on.
type dockerMachine struct {
	MemTotal                                       int64
	NCPU                                           int
	MemoryLimit, SwapLimit, CPUCfsQuota, PidsLimit bool
}

func (d dockerMachine) machine(rootless bool) limits.Machine {
	m := limits.Machine{Memory: d.MemTotal, CPUs: d.NCPU, Rootless: rootless}
	usable := map[string]bool{"memory": d.MemoryLimit, "swap": d.SwapLimit, "cpu": d.CPUCfsQuota, "pids": d.PidsLimit}
	for controller, ok := range usable {
		if ok {
			m.Controllers = append(m.Controllers, controller)
		}
	}
	return m
}

// podmanMachine is the part of podman info's host that limits depend on.
type podmanMachine struct {
	MemTotal                     int64
	CPUs                         int
	CgroupManager, CgroupVersion string
	CgroupControllers            []string
}

func (p podmanMachine) machine(rootless bool) limits.Machine {
	m := limits.Machine{Memory: p.MemTotal, CPUs: p.CPUs, Rootless: rootless}
	// Otherwise Podman accepts an ordinary user's limits, and gives the container no cgroup.
	if !rootless || p.CgroupVersion == "v2" && p.CgroupManager == "systemd" {
		// Podman doesn't say whether swap is counted. checkLimits finds out.
		m.Controllers = append(slices.Clip(p.CgroupControllers), "swap")
	}
	return m
}

func limitFlags(s limits.Set) (flags []string) {
	add := func(format string, value int64) {
		if value != 0 {
			flags = append(flags, fmt.Sprintf(format, value))
		}
	}
	add("--memory=%d", s.Memory)
	add("--memory-swap=%d", s.MemoryAndSwap)
	add("--cpu-quota=%d", s.CPUQuota)
	add("--cpu-period=%d", min(s.CPUQuota, 1)*limits.CPUPeriod)
	add("--pids-limit=%d", s.Pids)
	add("--ulimit=nproc=%d", s.UserPids)
	add("--shm-size=%d", s.ShmSize)
	return flags
}

// checkLimits refuses a created container that lacks a limit that was asked for. Both engines discard
// a limit with only a warning.
func (c *client) checkLimits(ctx context.Context, name string, asked Limits, s limits.Set) error {
	if asked.Memory <= 0 && asked.CPUs <= 0 && asked.Pids <= 0 {
		return nil
	}
	var got struct {
		Memory, MemorySwap, CPUQuota, PidsLimit int64
		Cgroups                                 string
	}
	if err := c.query(ctx, &got, "container", "inspect", "--format", "{{json .HostConfig}}", name); err != nil {
		return fmt.Errorf("asking %s for the container's limits: %w", c.name, err)
	}
	switch {
	case got.Cgroups == "disabled":
		return fmt.Errorf("no limit can be enforced: %s's cgroups are disabled; enable them in containers.conf", c.name)
	case asked.Memory > 0 && got.Memory != s.Memory:
		return c.machine.Refuse("memory")
	case asked.Memory > 0 && got.MemorySwap != s.Memory:
		return c.machine.Refuse("swap")
	case asked.CPUs > 0 && got.CPUQuota != s.CPUQuota:
		return c.machine.Refuse("cpu")
	case asked.Pids > 0 && got.PidsLimit != s.Pids:
		return c.machine.Refuse("pids")
	}
	return nil
}

// limited is a container that has been created with its limits.
type limited struct {
	*client
	id  string
	set limits.Set
}

// watch runs start, and says which limits the container had reached if it fails.
func (c limited) watch(ctx context.Context, l Launch, start func() (int, error)) (int, error) {
	if !c.set.Counted() || c.id == "" {
		return start()
	}
	stop, err := limits.Watch(c.set, c.id)
	if err != nil {
		return 0, err
	}
	code, err := start()
	reached, found := stop()
	if code != 0 && c.set.Memory > 0 && !reached.Memory && (reached.MemoryFull || !found) {
		// The cgroup may have gone before its last count was read, or be on another machine.
		_ = c.query(ctx, &reached.Memory, "container", "inspect", "--format", "{{json .State.OOMKilled}}", c.id)
	}
	reached.Explain(l.Stderr, c.set, code)
	return code, err
}
