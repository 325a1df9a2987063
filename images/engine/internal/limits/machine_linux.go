package limits

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// ThisMachine describes this machine to a runc that this process starts. To learn what runc can
// enforce, it makes the container's cgroups where runc will, and removes them again.
func ThisMachine(id string, rootless bool) Machine {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad address
	m := Machine{Memory: int64(info.Totalram) * int64(info.Unit), CPUs: runtime.NumCPU(), Rootless: rootless}
	for _, parent := range parentCgroups() {
		dir := filepath.Join(parent, id)
		if os.Mkdir(dir, 0o755) != nil {
			continue
		}
		for file, controller := range map[string]string{
			"memory.max": "memory", "memory.swap.max": "swap", "cpu.max": "cpu", "pids.max": "pids",
			"memory.limit_in_bytes": "memory", "memory.memsw.limit_in_bytes": "swap", "cpu.cfs_quota_us": "cpu",
		} {
			if unix.Access(filepath.Join(dir, file), unix.W_OK) == nil {
				m.Controllers = append(m.Controllers, controller)
			}
		}
		_ = os.Remove(dir) // if it stays, runc takes it over
	}
	return m
}

// parentCgroups returns the cgroups below which runc puts a container: this process's own on cgroup
// v1, and its parent on v2.
func parentCgroups() (dirs []string) {
	controllers := []string{"memory", "cpu", "pids"}
	_, err := os.Stat(cgroupRoot + "/cgroup.controllers")
	v2 := err == nil
	text, _ := os.ReadFile("/proc/self/cgroup") // with none, nothing can be enforced
	for line := range strings.Lines(string(text)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		names, own, _ := strings.Cut(line, ":")
		if v2 && names == "" {
			// Like runc, hand the controllers down from the root, as far as that is allowed.
			dir := cgroupRoot
			for step := range strings.SplitSeq(filepath.Dir(own), "/") {
				dir = filepath.Join(dir, step)
				for _, name := range controllers {
					_ = os.WriteFile(dir+"/cgroup.subtree_control", []byte("+"+name), 0)
				}
			}
			return []string{dir}
		}
		for name := range strings.SplitSeq(names, ",") {
			if !slices.Contains(controllers, name) {
				continue
			}
			dir := filepath.Join(cgroupRoot, name, own)
			if _, err := os.Stat(dir); err != nil {
				dir = filepath.Join(cgroupRoot, name) // in a container, only its own cgroup is mounted
			}
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// ownProcessLimit is the highest RLIMIT_NPROC that an ordinary user can give a container.
func ownProcessLimit() int64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &limit) // it fails only for a bad address
	return int64(min(limit.Max, 1<<62))
}
