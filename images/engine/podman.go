package engine

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

func openPodman(ctx context.Context) (Engine, error) { return askPodman(ctx, true) }

func askPodman(ctx context.Context, useNotes bool) (Engine, error) {
	// Podman's warnings would pass for the container's own standard error.
	c := &client{name: "podman", global: []string{"--log-level=error"}, create: []string{"--http-proxy=false"}}
	var info struct {
		Version struct{ Version string }
		Store   struct{ GraphRoot string }
		Host    struct {
			podmanMachine
			Hostname        string
			ServiceIsRemote bool
			OCIRuntime      struct{ Name string }
			Security        struct{ Rootless, SELinuxEnabled, AppArmorEnabled bool }
		}
	}
	if err := c.podmanInfo(ctx, &info, useNotes); err != nil {
		return nil, err
	}
	c.storage = info.Host.Hostname + ":" + info.Store.GraphRoot
	c.version, c.rootless = info.Version.Version, info.Host.Security.Rootless
	c.machine = info.Host.machine(c.rootless)
	if info.Host.Security.SELinuxEnabled {
		c.create = append(c.create, unlabelled)
	}
	if info.Host.ServiceIsRemote || runtime.GOOS != "linux" {
		return c, nil
	}
	c.joinsNamespaces = !c.rootless
	if _, err := os.Stat("/run/systemd/system"); err != nil && info.Host.CgroupManager == "systemd" {
		c.global = append(c.global, "--cgroup-manager=cgroupfs")
	}
	// With no_new_privs, crun stacks its own AppArmor profile on Podman's, which then denies every
	// signal within the container. runc keeps Podman's profile whole.
	if info.Host.Security.AppArmorEnabled && info.Host.OCIRuntime.Name == "crun" {
		if runc, err := exec.LookPath("runc"); err == nil {
			c.global = append(c.global, "--runtime="+runc)
		}
	}
	// By default Podman asks for higher limits than it has, and fails without CAP_SYS_RESOURCE.
	for name, resource := range map[string]int{"nofile": unix.RLIMIT_NOFILE, "nproc": unix.RLIMIT_NPROC} {
		var limit unix.Rlimit
		if err := unix.Getrlimit(resource, &limit); err != nil {
			return nil, err
		}
		c.create = append(c.create, fmt.Sprintf("--ulimit=%s=%d", name, min(limit.Max, highestLimit())))
	}
	return c, nil
}

// highestLimit is Podman's default, or the kernel's bound on process IDs where that is lower:
// Podman lowers its own limit on processes to that.
func highestLimit() uint64 {
	limit := uint64(1 << 20)
	text, _ := os.ReadFile("/proc/sys/kernel/pid_max")
	_, _ = fmt.Sscan(string(text), &limit)
	return min(limit, 1<<20)
}
