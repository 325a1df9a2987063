package launch

import (
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/policy"
)

// dropPrivileges gives up root and every capability in the entrypoint itself, irreversibly. The
// command inherits that, and PID 1 holds nothing worth attacking.
func dropPrivileges(launch policy.Launch) *Refusal {
	// Go applies these changes to its other threads by a signal, and would hang if signals are
	// denied.
	if err := unix.Tgkill(os.Getpid(), os.Getpid(), unix.SIGURG); err != nil {
		return refuse(CheckPrivileges,
			"allow signals in the AppArmor or seccomp profile; on Podman, install runc and use --runtime runc",
			"the container's processes may not signal each other: %v", err)
	}
	if os.Getuid() == 0 || os.Geteuid() == 0 {
		if err := switchUser(launch); err != nil {
			return refuse(CheckPrivileges, "start with --user "+launch.User+", or keep the capabilities SETUID and SETGID",
				"started as root, and can't become %s: %v", launch.User, err)
		}
	}
	if err := dropCapabilities(); err != nil {
		return refuse(CheckPrivileges, "allow capset and prctl in the seccomp profile", "%v", err)
	}
	return nil
}

func switchUser(launch policy.Launch) error {
	uid, gid, err := launch.IDs()
	if err != nil {
		return err
	}
	chownStreams(uid)
	emptyBoundingSet()
	if groups, _ := syscall.Getgroups(); len(groups) > 0 {
		if err := syscall.Setgroups(nil); err != nil {
			return fmt.Errorf("setgroups: %w", err)
		}
	}
	if err := syscall.Setresgid(gid, gid, gid); err != nil {
		return fmt.Errorf("setgid: %w", err)
	}
	if err := syscall.Setresuid(uid, uid, uid); err != nil {
		return fmt.Errorf("setuid: %w", err)
	}
	replaceRootVariables(uid)
	// A change of user hides /proc/1/exe, by which the proofs know the entrypoint.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
}

// chownStreams gives the standard streams to the new user, as a runtime does for the user that it
// starts. Without that the command could not reopen /dev/stdout or its terminal. It is a
// convenience, so a failure is ignored.
func chownStreams(uid int) {
	for fd := range 3 {
		var stream unix.Stat_t
		_, notTerminal := unix.IoctlGetTermios(fd, unix.TCGETS)
		if unix.Fstat(fd, &stream) == nil && (notTerminal == nil || stream.Mode&unix.S_IFMT == unix.S_IFIFO) {
			_ = unix.Fchown(fd, uid, -1)
		}
	}
}

// emptyBoundingSet drops the bounding set, which needs SETPCAP. Without that the set stays, and
// no_new_privs keeps it out of reach.
func emptyBoundingSet() {
	for capability := uintptr(0); ; capability++ {
		held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0)
		if err != nil || held == 1 && prctlAllThreads(unix.PR_CAPBSET_DROP, capability) != nil {
			return
		}
	}
}

// dropCapabilities clears every capability and sets no_new_privs. The ambient set goes too, since
// the kernel keeps it within the permitted one.
func dropCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var none [2]unix.CapUserData
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET,
		uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0)
	if errno != 0 {
		return fmt.Errorf("dropping the capabilities: %w", errno)
	}
	if err := prctlAllThreads(unix.PR_SET_NO_NEW_PRIVS, 1); err != nil {
		return fmt.Errorf("setting no_new_privs: %w", err)
	}
	return nil
}

// prctlAllThreads calls prctl on every thread. These settings belong to a thread, and any thread
// may start the command.
func prctlAllThreads(option, value uintptr) error {
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, option, value, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
