package buildkit

import "syscall"

// endsWithUs gives the daemon a process group of its own, and has the kernel kill it should
// imgtool be killed.
func endsWithUs() (*syscall.SysProcAttr, error) {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}, nil
}
