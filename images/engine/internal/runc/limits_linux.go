package runc

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/imgtool/imgtool/images/engine/internal/limits"
)

// Limits is engine.Limits.
type Limits = limits.Asked

// applyLimits puts the limits in the spec. runc ignores the cgroup errors of an ordinary user only
// while the spec has no limits, so it fails if it can't set these.
func (c *Container) applyLimits(spec *specs.Spec, s limits.Set) {
	resources := spec.Linux.Resources
	if s.Memory > 0 {
		resources.Memory = &specs.LinuxMemory{Limit: &s.Memory}
	}
	if s.MemoryAndSwap > 0 {
		resources.Memory.Swap = &s.MemoryAndSwap
	}
	if s.CPUQuota > 0 {
		resources.CPU = &specs.LinuxCPU{Quota: &s.CPUQuota, Period: new(uint64(limits.CPUPeriod))}
	}
	if s.Pids > 0 {
		resources.Pids = &specs.LinuxPids{Limit: &s.Pids}
	}
	if n := uint64(s.UserPids); n > 0 {
		spec.Process.Rlimits = []specs.POSIXRlimit{{Type: "RLIMIT_NPROC", Soft: n, Hard: n}}
	}
	if c.Limits.Memory > 0 || c.Limits.CPUs > 0 {
		// Java, Node and Go size their heaps and their pools of threads by what they read there.
		spec.Mounts = append(spec.Mounts, systemMount("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,ro"))
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
}

// explainAndRemove reads the cgroups that runc's --keep has left, and then removes them and the state.
func explainAndRemove(state string, s limits.Set, code int) error {
	var kept struct {
		Paths map[string]string `json:"cgroup_paths"`
	}
	text, err := os.ReadFile(filepath.Join(state, "state.json"))
	if err == nil {
		err = json.Unmarshal(text, &kept)
	}
	if err != nil {
		return fmt.Errorf("reading runc's state: %w", err)
	}
	cgroups := slices.Collect(maps.Values(kept.Paths))
	var reached limits.Reached
	reached.Read(s, cgroups)
	reached.Explain(os.Stderr, s, code)
	for _, dir := range cgroups {
		if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(state)
}
