// Package process reads what /proc says of a process.
package process

import (
	"fmt"
	"os"
	"strings"
)

// Parent returns a process's parent, which is 0 if that is outside this PID namespace.
func Parent(pid int) (parent int, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\nPPid:")
	_, err = fmt.Sscan(rest, &parent)
	return parent, err
}
