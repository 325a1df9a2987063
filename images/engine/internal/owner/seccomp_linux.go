package owner

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// modeArgument is the place of the mode in each call that sets one on a file.
var modeArgument = map[string]uint{
	"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2,
	"creat": 1, "open": 2, "openat": 3, "mknod": 1, "mknodat": 2,
}

// ForbidSetuid narrows Docker's default profile so that no call gives a file the setuid bit. That
// profile already refuses io_uring, and the user namespace in which one could set file
// capabilities.
func ForbidSetuid(profile *specs.LinuxSeccomp) {
	for i, rule := range profile.Syscalls {
		profile.Syscalls[i].Names = slices.DeleteFunc(rule.Names, func(name string) bool {
			return modeArgument[name] != 0 || name == "openat2"
		})
	}
	allowWithout := func(name string, argument uint, bits uint64) {
		profile.Syscalls = append(profile.Syscalls, specs.LinuxSyscall{
			Names: []string{name}, Action: specs.ActAllow,
			Args: []specs.LinuxSeccompArg{{Index: argument, Op: specs.OpMaskedEqual, Value: bits}},
		})
	}
	for name, argument := range modeArgument {
		allowWithout(name, argument, unix.S_ISUID)
		if name == "open" || name == "openat" {
			// Unless the flags before it make a file, the mode is whatever was left in the
			// register.
			allowWithout(name, argument-1, unix.O_CREAT|unix.O_TMPFILE&^unix.O_DIRECTORY)
		}
	}
	// Its mode lies in memory, where no rule can see it. Programs fall back, as on Linux before
	// 5.6.
	profile.Syscalls = append(profile.Syscalls, specs.LinuxSyscall{
		Names: []string{"openat2"}, Action: specs.ActErrno, ErrnoRet: new(uint(unix.ENOSYS)),
	})
}
