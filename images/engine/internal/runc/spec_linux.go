package runc

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/profiles/seccomp"
	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/images/engine/internal/limits"
	"github.com/imgtool/imgtool/images/engine/internal/owner"
)

// Docker's defaults, so that a launch here shows what a launch there does.
const (
	defaultCapabilities = `CAP_AUDIT_WRITE CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_MKNOD
		CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_SETFCAP CAP_SETGID CAP_SETPCAP CAP_SETUID CAP_SYS_CHROOT`
	maskedPaths = `/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug
		/proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware`
	readOnlyPaths = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"
)

func systemMount(target, kind, options string) specs.Mount {
	return specs.Mount{Destination: target, Type: kind, Source: kind, Options: strings.Split(options, ",")}
}

func systemMounts(shmSize int64) []specs.Mount {
	return []specs.Mount{
		systemMount("/proc", "proc", "nosuid,noexec,nodev"),
		systemMount("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
		systemMount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
		systemMount("/dev/shm", "tmpfs", fmt.Sprint("nosuid,noexec,nodev,mode=1777,size=", cmp.Or(shmSize, 64<<20))),
		systemMount("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
		systemMount("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
	}
}

func (c *Container) writeSpec(set limits.Set, rootless bool) error {
	who, err := c.lookUpUser()
	if err != nil {
		return err
	}
	mounts, rootOwned, err := c.bindMounts(&who, rootless)
	if err != nil {
		return err
	}
	spec := &specs.Spec{
		Version:  "1.0.2",
		Hostname: c.Hostname,
		Root:     &specs.Root{Path: rootfs},
		Mounts:   append(systemMounts(set.ShmSize), mounts...),
		Process: &specs.Process{
			Args: c.Args, Env: c.Env, Cwd: c.WorkDir, User: who, Terminal: c.TTY,
			Capabilities: c.capabilities(who), NoNewPrivileges: c.DropCaps,
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
				// runc would inherit the helper's anyway, but runc exec joins only those that are
				// listed.
				{Type: specs.NetworkNamespace, Path: fmt.Sprintf("/proc/%d/ns/net", os.Getpid())},
			},
			MaskedPaths:   strings.Fields(maskedPaths),
			ReadonlyPaths: strings.Fields(readOnlyPaths),
			Resources:     &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}},
		},
	}
	c.applyLimits(spec, set)
	if spec.Linux.Seccomp, err = seccomp.GetDefaultProfile(spec); err != nil {
		return fmt.Errorf("making the seccomp profile: %w", err)
	}
	// runc compiles the profile at every launch, for 10 ms an ABI. It kills a program of any other
	// ABI, and kernels leave x32 off by default.
	isX32 := func(abi specs.Arch) bool { return abi == specs.ArchX32 }
	spec.Linux.Seccomp.Architectures = slices.DeleteFunc(spec.Linux.Seccomp.Architectures, isX32)
	if rootOwned {
		owner.ForbidSetuid(spec.Linux.Seccomp)
	}
	text, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile("config.json", text, 0o600)
}

func (c *Container) capabilities(who specs.User) *specs.LinuxCapabilities {
	caps := &specs.LinuxCapabilities{}
	if !c.DropCaps {
		caps.Bounding = strings.Fields(defaultCapabilities)
	}
	if who.UID == 0 {
		caps.Effective, caps.Permitted = caps.Bounding, caps.Bounding
	}
	return caps
}

// bindMounts returns the container's bind mounts, and whether its user can create files that belong
// to root.
func (c *Container) bindMounts(who *specs.User, rootless bool) (mounts []specs.Mount, rootOwned bool, err error) {
	for _, file := range [][2]string{
		{"hosts", "127.0.0.1\tlocalhost " + c.Hostname + "\n::1\tlocalhost\n"},
		{"hostname", c.Hostname + "\n"},
	} {
		if err := os.WriteFile(file[0], []byte(file[1]), 0o644); err != nil {
			return nil, false, err
		}
		mounts = append(mounts, bind(Mount{Source: filepath.Join(c.Bundle, file[0]), Target: "/etc/" + file[0]}))
	}
	for _, m := range c.Mounts {
		if m.Own {
			mapped, err := grantOwnerAccess(m.Source, who, rootless)
			if err != nil {
				return nil, false, err
			}
			rootOwned = rootOwned || mapped
		}
		mount := bind(m)
		if rootless && m.ReadOnly {
			mount.Options = append(mount.Options, lockedFlags(m.Source)...)
		}
		mounts = append(mounts, mount)
	}
	return mounts, rootOwned, nil
}

func bind(m Mount) specs.Mount {
	options := []string{"rbind", "rprivate"}
	if m.ReadOnly {
		options = append(options, "ro")
	}
	// rro also covers whatever is mounted below the source, where the kernel has the call for it.
	if m.ReadOnly && !errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS) {
		options = append(options, "rro")
	}
	return specs.Mount{Destination: m.Target, Type: "bind", Source: m.Source, Options: options}
}

// lockedFlags are those of source's mount that a user namespace can't drop. runc makes a mount
// read-only by mounting it again, with only the flags that it is given.
func lockedFlags(source string) (flags []string) {
	var stat unix.Statfs_t
	_ = unix.Statfs(source, &stat) // runc reports a source that it can't reach
	for name, bit := range map[string]int64{"nosuid": unix.ST_NOSUID, "nodev": unix.ST_NODEV, "noexec": unix.ST_NOEXEC} {
		if stat.Flags&bit != 0 {
			flags = append(flags, name)
		}
	}
	return flags
}

func (c *Container) lookUpUser() (specs.User, error) {
	found, err := user.GetExecUser(c.User, nil, c.imageFile("/etc/passwd"), c.imageFile("/etc/group"))
	if err != nil {
		return specs.User{}, fmt.Errorf("looking up the user %q in the image: %w", c.User, err)
	}
	who := specs.User{UID: uint32(found.Uid), GID: uint32(found.Gid)}
	for _, gid := range append(found.Sgids, found.Gid) {
		who.AdditionalGids = append(who.AdditionalGids, uint32(gid))
	}
	return who, nil
}

// imageFile returns a file of the image, or an empty reader unless it is a regular file under 16
// MiB.
func (c *Container) imageFile(name string) io.Reader {
	var body []byte
	if path, err := securejoin.SecureJoin(filepath.Join(c.Bundle, rootfs), name); err == nil {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() < 16<<20 {
			body, _ = os.ReadFile(path)
		}
	}
	return bytes.NewReader(body)
}
