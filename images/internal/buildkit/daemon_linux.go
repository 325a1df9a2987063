package buildkit

import "syscall"

// daemonAttributes gives the daemon a process group of its own, and has the kernel kill it should
// imgtool be killed.
func daemonAttributes() (*syscall.SysProcAttr, error) {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}, nil
}
